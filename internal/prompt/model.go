package prompt

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/tokenizer/chattemplate"
)

// SGLang renders the chats of these models with code of its own, whatever template they ship.
var (
	parsersWithoutTemplate       = []string{"deepseekv4", "deepseekv41", "kimi_k3"}
	architecturesWithoutTemplate = []string{"DeepseekV4", "KimiK3", "ErgoForCausalLM", "Inkling"}
	modelTypesWithoutTemplate    = []string{
		"deepseek-ocr", "deepseek_vl_v2", "internvl_chat", "minicpmo", "moss_vl", "multi_modality", "paddleocr_vl", "phi4mm",
	}
)

// deepSeekParser makes a worker render any model's chats in DeepSeek V3.2's format.
const deepSeekParser = "deepseekv32"

// RenderingParser returns a --tool-call-parser if it changes how chats are rendered, or else "".
func RenderingParser(name string) string {
	if name == deepSeekParser || slices.Contains(parsersWithoutTemplate, name) {
		return name
	}
	return ""
}

// chooseFormat follows a worker's choice of what renders its chats: a template,
// or DeepSeek V3.2's format. An error says that it is neither.
func chooseFormat(dir string, r Rendering) (template *chattemplate.Template, deepSeek bool, err error) {
	architecture, modelType := readModel(dir)
	if r.Architecture != "" {
		architecture = r.Architecture
	}
	ownCode := func(subject string) error {
		return fmt.Errorf("SGLang renders the chats of %.80s with code of its own, not with a chat template", subject)
	}
	switch {
	case r.ToolCallParser == deepSeekParser:
		// The worker ignores a Jinja file then, but not a conversation template.
		if r.ChatTemplate != "" && filepath.Ext(r.ChatTemplate) != ".jinja" {
			_, err = loadTemplate(r.ChatTemplate)
		}
		return nil, err == nil, err
	case slices.Contains(parsersWithoutTemplate, r.ToolCallParser):
		return nil, false, ownCode("a worker with --tool-call-parser " + r.ToolCallParser)
	case slices.ContainsFunc(architecturesWithoutTemplate, func(name string) bool { return strings.Contains(architecture, name) }):
		return nil, false, ownCode(architecture)
	case r.ChatTemplate != "":
		template, err = loadTemplate(r.ChatTemplate)
		return template, false, err
	case slices.Contains(modelTypesWithoutTemplate, modelType):
		return nil, false, ownCode(modelType + " models")
	}

	template, err = chattemplate.Find(dir)
	if errors.Is(err, chattemplate.ErrNotFound) && strings.Contains(architecture, "DeepseekV3") {
		return nil, true, nil
	}
	if err != nil {
		err = fmt.Errorf("%w; name a Jinja file with --chat-template", err)
	}
	return template, false, err
}

// readModel looks at the model's config.json, if dir has one.
func readModel(dir string) (architecture, modelType string) {
	var config struct {
		Architectures [1]string `json:"architectures"` // a worker reads only the first
		ModelType     string    `json:"model_type"`
	}
	if data, err := os.ReadFile(filepath.Join(dir, "config.json")); err == nil {
		_ = json.Unmarshal(data, &config) // an unreadable one says nothing against the template
	}
	return config.Architectures[0], config.ModelType
}

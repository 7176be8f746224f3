package prompt

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/prompt/chattemplate"
	"github.com/warmpath/warmpath/internal/prompt/tokenizer"
)

// SGLang renders the chats of these models with code of its own, whatever template they ship.
var (
	parsersWithoutTemplate       = []string{deepSeekV4Parser, "deepseekv41", "kimi_k3"}
	architecturesWithoutTemplate = []string{"DeepseekV4", "KimiK3", "ErgoForCausalLM", "Inkling"}
	modelTypesWithoutTemplate    = []string{
		"deepseek-ocr", "deepseek_vl_v2", "internvl_chat", "minicpmo", "moss_vl", "multi_modality", "paddleocr_vl", "phi4mm",
	}
)

// A format is what a worker renders chats with.
type format uint8

const (
	jinja format = iota
	deepSeekV32
	deepSeekV4 // as SGLang wrote it itself
	deepSeekRecipe
	mistral
)

// These make a worker render any model's chats in DeepSeek V3.2's or V4's format.
const deepSeekParser, deepSeekV4Parser = "deepseekv32", "deepseekv4"

// RenderingParser returns a --tool-call-parser if it changes how chats are rendered, or else "".
func RenderingParser(name string) string {
	if name == deepSeekParser || slices.Contains(parsersWithoutTemplate, name) {
		return name
	}
	return ""
}

// chooseFormat follows a worker's choice of what renders its chats. An error
// says that it is neither a template nor a format that this package writes.
func chooseFormat(dir string, r Rendering, tekken *tokenizer.Tekken) (*chattemplate.Template, format, error) {
	architecture, modelType := readModel(dir)
	architecture = cmp.Or(r.Architecture, architecture)
	if tekken != nil && !slices.Contains(mistralVersions, tekken.Version) {
		return nil, jinja, ownCode(r, fmt.Sprintf("models with a tekken.json of version %d", tekken.Version))
	}
	if r.Traits.VLLM && tekken != nil {
		return nil, mistral, nil
	} else if r.Traits.VLLM {
		return chooseForVLLM(dir, r, architecture)
	}
	// The worker ignores a Jinja file for these formats, but not a conversation template.
	unlessConversation := func(own format) (*chattemplate.Template, format, error) {
		if r.ChatTemplate != "" && filepath.Ext(r.ChatTemplate) != ".jinja" {
			if _, err := loadTemplate(r); err != nil {
				return nil, jinja, err
			}
		}
		return nil, own, nil
	}
	isV4 := strings.Contains(architecture, "DeepseekV4") && !strings.Contains(architecture, "DeepseekV41") && modelType != "deepseek_v41"
	switch parser := RenderingParser(r.ToolCallParser); {
	case parser == deepSeekParser:
		return unlessConversation(deepSeekV32)
	case parser == deepSeekV4Parser || parser == "" && isV4:
		if r.Traits.WritesV4 {
			return unlessConversation(deepSeekV4)
		}
		return unlessConversation(deepSeekRecipe)
	case parser != "":
		return nil, jinja, ownCode(r, "a worker with --tool-call-parser "+parser)
	case hasPart(architecture, architecturesWithoutTemplate):
		return nil, jinja, ownCode(r, architecture)
	case tekken != nil:
		return unlessConversation(mistral)
	case r.ChatTemplate != "":
		template, err := loadTemplate(r)
		return template, jinja, err
	case slices.Contains(modelTypesWithoutTemplate, modelType):
		return nil, jinja, ownCode(r, modelType+" models")
	}

	template, err := chattemplate.Find(dir)
	if errors.Is(err, chattemplate.ErrNotFound) && strings.Contains(architecture, "DeepseekV3") {
		return nil, deepSeekV32, nil
	}
	return template, jinja, withTemplateAdvice(err)
}

// vllmArchitecturesWithoutTemplate is like architecturesWithoutTemplate.
var vllmArchitecturesWithoutTemplate = []string{"DeepseekV32", "DeepseekV4", "KimiK3", "ErgoForCausalLM", "Inkling", "Qwen4MoeForConditional", "HYV4VL"}

func chooseForVLLM(dir string, r Rendering, architecture string) (*chattemplate.Template, format, error) {
	if hasPart(architecture, vllmArchitecturesWithoutTemplate) {
		return nil, jinja, ownCode(r, architecture)
	}
	if r.ChatTemplate != "" {
		template, err := loadTemplate(r)
		return template, jinja, err
	}
	template, err := chattemplate.Find(dir)
	return template, jinja, withTemplateAdvice(err)
}

func hasPart(name string, parts []string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(name, part) })
}

func ownCode(r Rendering, subject string) error {
	engine := "SGLang"
	if r.Traits.VLLM {
		engine = "vLLM"
	}
	return fmt.Errorf("%s renders the chats of %.80s with code of its own, not with a chat template", engine, subject)
}

func withTemplateAdvice(err error) error {
	if err != nil {
		return fmt.Errorf("%w; name a Jinja file with --chat-template", err)
	}
	return nil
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

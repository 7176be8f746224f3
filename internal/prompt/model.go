package prompt

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// SGLang renders the chats of these models with code of its own, whatever template they ship.
var (
	architecturesWithoutTemplate = []string{"DeepseekV4", "KimiK3", "ErgoForCausalLM", "Inkling"}
	modelTypesWithoutTemplate    = []string{
		"deepseek-ocr", "deepseek_vl_v2", "internvl_chat", "minicpmo", "moss_vl", "multi_modality", "paddleocr_vl", "phi4mm",
	}
)

// checkUsesTemplate looks at the model's config.json, if dir has one.
func checkUsesTemplate(dir string) error {
	var config struct {
		Architectures []string `json:"architectures"`
		ModelType     string   `json:"model_type"`
	}
	if data, err := os.ReadFile(filepath.Join(dir, "config.json")); err == nil {
		_ = json.Unmarshal(data, &config) // an unreadable one says nothing against the template
	}
	architectures := strings.Join(config.Architectures, " ")
	if slices.Contains(modelTypesWithoutTemplate, config.ModelType) ||
		slices.ContainsFunc(architecturesWithoutTemplate, func(name string) bool { return strings.Contains(architectures, name) }) {
		return fmt.Errorf("SGLang renders the chats of %s models with code of its own, not with a chat template", config.ModelType)
	}
	return nil
}

package tokenizer

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/warmpath/warmpath/internal/base/text"
)

const tekkenFileName = "tekken.json"

// tekkenModelTypes are the models whose tekken.json SGLang takes even beside a tokenizer.json.
var tekkenModelTypes = []string{"ministral", "ministral3", "mistral", "mistral3", "mixtral", "pixtral", "voxtral"}

// Tekken is what Mistral's tekken.json says about the format of chats.
type Tekken struct {
	Version int
	// DefaultEffort is empty unless the prompt states the reasoning effort. StatesSchema says that it states a response format.
	DefaultEffort string
	StatesSchema  bool

	// controls are the special tokens, which no text spells.
	controls []string
}

// Tekken returns nil for a tokenizer from another kind of file.
func (t *Tokenizer) Tekken() *Tekken { return t.tekken }

// firstControls are those of a file that lists none, in the order of their ids.
var firstControls = strings.Fields(`<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS]
	[IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]`)

func readTekken(path string) (*tokenizerFile, error) {
	var saved struct {
		Config struct {
			Pattern  string `json:"pattern"`
			Size     uint32 `json:"default_vocab_size"`
			Controls uint32 `json:"default_num_special_tokens"`
			Version  string `json:"version"`
		} `json:"config"`
		Vocabulary []struct {
			Bytes []byte `json:"token_bytes"`
		} `json:"vocab"`
		Controls []struct {
			Name string `json:"token_str"`
		} `json:"special_tokens"`
		Settings struct {
			Effort struct {
				Default string `json:"default"`
			} `json:"reasoning_effort"`
			Schema any `json:"json_schema"`
		} `json:"model_settings_builder"`
	}
	source, err := open(path)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	if err := decode(path, text.NewReader(source), &saved); err != nil {
		return nil, err
	}
	config := saved.Config
	version, err := strconv.Atoi(strings.TrimPrefix(config.Version, "v"))
	if err != nil || config.Controls >= config.Size || int(config.Size-config.Controls) > len(saved.Vocabulary) {
		return nil, fmt.Errorf("%s has no config with a version and the size of its vocab; download it again", path)
	}

	file := newRankedFile(config.Pattern)
	file.tekken = &Tekken{Version: version, DefaultEffort: saved.Settings.Effort.Default, StatesSchema: saved.Settings.Schema != nil}
	for _, control := range saved.Controls {
		file.tekken.controls = append(file.tekken.controls, control.Name)
	}
	if saved.Controls == nil {
		file.tekken.controls = firstControls
	}
	for rank, token := range saved.Vocabulary[:config.Size-config.Controls] {
		if len(token.Bytes) > maxRankedTokenBytes {
			return nil, fmt.Errorf("%s has a token of over %d bytes", path, maxRankedTokenBytes)
		}
		file.Model.Vocabulary.addBytes(token.Bytes, config.Controls+uint32(rank))
	}
	return file, nil
}

package tokenizer

import "strings"

// A class is one of the tokenizer classes of transformers 5. Each keeps the
// vocabulary and merges of tokenizer.json and replaces the rest with its own.
// The zero class runs the file as it is.
type class struct {
	tokens             map[string]string // the named tokens that a config may leave out
	rebuild            func(*config) rebuilt
	dropsPostProcessor bool
	dropsTokenOptions  bool // of its special tokens
}

type rebuilt struct {
	normalizer, preTokenizer *component
	model                    modelOptions
}

const endOfText = "<|endoftext|>"

// typesWithoutClass are the generating models for which transformers ignores the declared class, and runs the file as it is.
var typesWithoutClass = strings.Fields(`aria beam ernie4_5 ernie4_5_moe flex_olmo glm glm4 glm4_moe glm4_moe_lite glm4v glm4v_moe gpt_bigcode
	granite granitemoe granitemoehybrid granitemoeshared hyperclovax internlm3 jamba llava llava_next mimo_v2_flash minicpm3 minimax_m2 ministral
	ministral3 mistral mistral3 mixtral molmo nemotron olmo2 olmo3 olmo_hybrid phi3 phimoe smolvlm stablelm`)

// kimiClass is the name that the code in Kimi's repositories gives its class.
const kimiClass = "TikTokenTokenizer"

// chooseClass returns the class that a worker loads.
func chooseClass(declared, modelType string) class {
	name := strings.TrimSuffix(declared, "Fast")
	switch modelType {
	case "qwen2": // such as DeepSeek-R1-Distill-Qwen, which declares Llama's class
		name = "Qwen2Tokenizer"
	case "qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text", "qwen4_exp":
		name = "Qwen3_5Tokenizer"
	case "gpt2":
		if name == "" {
			name = "GPT2Tokenizer"
		}
	}
	switch name {
	case "LlamaTokenizer":
		return class{rebuild: rebuildLlama, tokens: map[string]string{
			"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>",
		}}
	case "CodeLlamaTokenizer":
		return class{rebuild: rebuildCodeLlama, tokens: map[string]string{
			"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "fill_token": "<FILL_ME>",
			"prefix_token": "▁<PRE>", "middle_token": "▁<MID>", "suffix_token": "▁<SUF>", "eot_token": "▁<EOT>",
		}}
	case "GemmaTokenizer":
		return class{rebuild: rebuildGemma, tokens: map[string]string{
			"bos_token": "<bos>", "eos_token": "<eos>", "unk_token": "<unk>", "pad_token": "<pad>", "mask_token": "<mask>",
		}}
	case "Qwen2Tokenizer":
		qwen := qwenClass(qwen2Pattern)
		qwen.dropsTokenOptions = true
		return qwen
	case "Qwen3_5Tokenizer":
		return qwenClass(qwen35Pattern)
	case "GPT2Tokenizer":
		return class{
			tokens:  map[string]string{"bos_token": endOfText, "eos_token": endOfText, "unk_token": endOfText},
			rebuild: func(c *config) rebuilt { return rebuilt{preTokenizer: c.byteLevel(true)} },
		}
	case "GPTNeoXTokenizer":
		return class{
			tokens: map[string]string{
				"bos_token": endOfText, "eos_token": endOfText, "unk_token": endOfText, "pad_token": "<|padding|>",
			},
			rebuild: func(c *config) rebuilt {
				return rebuilt{normalizer: &component{Type: "NFC"}, preTokenizer: c.byteLevel(true)}
			},
			dropsPostProcessor: true,
		}
	case "CohereTokenizer":
		return class{rebuild: rebuildCohere, tokens: map[string]string{
			"bos_token": "<BOS_TOKEN>", "eos_token": "<|END_OF_TURN_TOKEN|>", "unk_token": "<UNK>",
			"pad_token": "<PAD>", "cls_token": "<CLS>", "sep_token": "<SEP>", "mask_token": "<MASK_TOKEN>",
		}}
	}
	return class{}
}

func rebuildLlama(c *config) rebuilt {
	scheme := "first"
	if c.Legacy {
		scheme = "always"
	}
	return rebuilt{preTokenizer: c.metaspace(scheme), model: modelOptions{FuseUnknown: true, ByteFallback: true}}
}

func rebuildCodeLlama(c *config) rebuilt {
	return rebuilt{preTokenizer: c.metaspace("first"), model: c.sentencePieceModel()}
}

func rebuildGemma(c *config) rebuilt {
	space := patternFile{String: " "}
	return rebuilt{
		normalizer:   &component{Type: "Replace", Pattern: space, Content: string(spaceMark)},
		preTokenizer: &component{Type: "Split", Pattern: space, Behavior: "MergedWithPrevious"},
		model:        c.sentencePieceModel(),
	}
}

func rebuildCohere(c *config) rebuilt {
	return normalizedSequence(&component{Type: "Digits", IndividualDigits: true}, c.byteLevel(true))
}

func qwenClass(pattern string) class {
	return class{
		tokens: map[string]string{"eos_token": endOfText, "unk_token": endOfText, "pad_token": endOfText},
		rebuild: func(c *config) rebuilt {
			split := &component{Type: "Split", Pattern: patternFile{Regex: pattern}, Behavior: "Isolated"}
			return normalizedSequence(split, c.byteLevel(false))
		},
	}
}

func normalizedSequence(splitters ...*component) rebuilt {
	return rebuilt{
		normalizer:   &component{Type: "NFC"},
		preTokenizer: &component{Type: "Sequence", PreTokenizers: splitters},
	}
}

func (c *config) byteLevel(useRegex bool) *component {
	addSpace := c.AddPrefixSpace != nil && *c.AddPrefixSpace
	return &component{Type: "ByteLevel", AddPrefixSpace: &addSpace, UseRegex: &useRegex}
}

func (c *config) metaspace(scheme string) *component {
	if !orTrue(c.AddPrefixSpace) {
		scheme = "never"
	}
	return &component{Type: "Metaspace", Replacement: string(spaceMark), PrependScheme: scheme, Split: new(false)}
}

func (c *config) sentencePieceModel() modelOptions {
	return modelOptions{Unknown: c.named["unk_token"].Content, FuseUnknown: true, ByteFallback: true}
}

package prompt

import (
	"strings"
	"unsafe"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// A field is a top-level member that bears on routing.
type field uint8

var (
	fieldAddGenerationPrompt  = newField("add_generation_prompt")
	fieldAddSpecialTokens     = newField("add_special_tokens")
	fieldAudioData            = newField("audio_data")
	fieldBackground           = newField("background")
	fieldCacheSalt            = newField("cache_salt")
	fieldChatTemplate         = newField("chat_template")
	fieldContinueFinalMessage = newField("continue_final_message")
	fieldDocuments            = newField("documents")
	fieldEcho                 = newField("echo")
	fieldExtraKey             = newField("extra_key")
	fieldImageData            = newField("image_data")
	fieldInput                = newField("input")
	fieldInputIDs             = newField("input_ids")
	fieldInstruct             = newField("instruct")
	fieldInstructions         = newField("instructions")
	fieldItemFirst            = newField("item_first")
	fieldItems                = newField("items")
	fieldLogprobs             = newField("logprobs")
	fieldLogprobStart         = newField("logprob_start_len")
	fieldLoRAPath             = newField("lora_path")
	fieldMaxCompletionTokens  = newField("max_completion_tokens")
	fieldMaxTokens            = newField("max_tokens")
	fieldMaxOutputTokens      = newField("max_output_tokens")
	fieldMessages             = newField("messages")
	fieldModel                = newField("model")
	fieldN                    = newField("n")
	fieldOutputConfig         = newField("output_config")
	fieldPositionalEmbeds     = newField("positional_embed_overrides")
	fieldPreviousResponseID   = newField("previous_response_id")
	fieldPrompt               = newField("prompt")
	fieldQuery                = newField("query")
	fieldReasoning            = newField("reasoning")
	fieldReasoningEffort      = newField("reasoning_effort")
	fieldResponseFormat       = newField("response_format")
	fieldReturnCacheDetails   = newField("return_cached_tokens_details")
	fieldReturnHiddenStates   = newField("return_hidden_states")
	fieldReturnLogprob        = newField("return_logprob")
	fieldReturnRoutedExperts  = newField("return_routed_experts")
	fieldRID                  = newField("rid")
	fieldSamplingParams       = newField("sampling_params")
	fieldServiceTier          = newField("service_tier")
	fieldSessionID            = newField("session_id")
	fieldSessionParams        = newField("session_params")
	fieldStream               = newField("stream")
	fieldStreamOptions        = newField("stream_options")
	fieldSystem               = newField("system")
	fieldTask                 = newField("task")
	fieldTemplateKwargs       = newField("chat_template_kwargs")
	fieldText                 = newField("text")
	fieldThinking             = newField("thinking")
	fieldToolChoice           = newField("tool_choice")
	fieldTools                = newField("tools")
	fieldTruncatePrompt       = newField("truncate_prompt_tokens")
	fieldVideoData            = newField("video_data")
)

// maxFields sizes the arrays that a field indexes. One field too many panics at start-up.
const maxFields = 64

var (
	fieldNames   [maxFields]string
	fieldsByName = map[string]field{}
)

func newField(name string) field {
	f := field(len(fieldsByName))
	fieldNames[f], fieldsByName[name] = name, f
	return f
}

func (f field) String() string { return fieldNames[f] }

// fields knows where each field's last value lies in a body.
type fields struct {
	body    string // shares the caller's memory
	spans   [maxFields]pyjson.Span
	lastEnd int // the end of the last member, known or not
}

// scan keeps the fields that come before a syntax error.
func (f *fields) scan(body []byte) error {
	f.body = unsafe.String(unsafe.SliceData(body), len(body))
	return pyjson.Members(f.body, func(key string, value pyjson.Span) {
		if known, ok := fieldsByName[key]; ok {
			f.spans[known] = value
		}
		f.lastEnd = value.End
	})
}

// raw returns a field's JSON, or "" if it is absent or null.
func (f *fields) raw(name field) string {
	if text := f.body[f.spans[name].Start:f.spans[name].End]; text != "null" {
		return text
	}
	return ""
}

func (f *fields) has(name field) bool { return f.raw(name) != "" }

func isArray(json string) bool  { return strings.HasPrefix(json, "[") }
func isObject(json string) bool { return strings.HasPrefix(json, "{") }
func isString(json string) bool { return strings.HasPrefix(json, `"`) }

// firstElement returns an array's first element and its length, which is 0 if
// json is not an array.
func firstElement(json string) (first string, length int) {
	if !isArray(json) {
		return "", 0
	}
	err := pyjson.Elements(json, func(element string) {
		length++
		if length == 1 {
			first = element
		}
	})
	if err != nil {
		return "", 0
	}
	return first, length
}

// asBool reads a flag as pydantic does, which also takes 1, "yes" and the like.
func asBool(v pyjson.Value) (value, ok bool) {
	switch v.Kind {
	case pyjson.True, pyjson.False:
		return v.Kind == pyjson.True, true
	case pyjson.Number:
		return v.Float() == 1, v.Float() == 0 || v.Float() == 1
	case pyjson.String:
		switch strings.ToLower(v.Text) {
		case "1", "on", "t", "true", "y", "yes":
			return true, true
		case "0", "off", "f", "false", "n", "no":
			return false, true
		}
	}
	return false, false
}

func isTrue(v pyjson.Value) bool {
	value, _ := asBool(v)
	return value
}

package prompt

import (
	"strings"
	"unsafe"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// A field is a top-level member that bears on routing.
type field uint8

const (
	fieldAudioData field = iota
	fieldBackground
	fieldCacheSalt
	fieldContinueFinalMessage
	fieldDocuments
	fieldEcho
	fieldExtraKey
	fieldImageData
	fieldInput
	fieldInputIDs
	fieldInstruct
	fieldInstructions
	fieldItemFirst
	fieldItems
	fieldLogprobs
	fieldLogprobStart
	fieldLoRAPath
	fieldMaxCompletionTokens
	fieldMaxOutputTokens
	fieldMaxTokens
	fieldMessages
	fieldModel
	fieldN
	fieldOutputConfig
	fieldPositionalEmbeds
	fieldPreviousResponseID
	fieldPrompt
	fieldQuery
	fieldReasoning
	fieldReasoningEffort
	fieldReturnCacheDetails
	fieldReturnHiddenStates
	fieldReturnLogprob
	fieldReturnRoutedExperts
	fieldRID
	fieldSamplingParams
	fieldSessionID
	fieldSessionParams
	fieldStream
	fieldStreamOptions
	fieldSystem
	fieldTask
	fieldTemplateKwargs
	fieldText
	fieldThinking
	fieldToolChoice
	fieldTools
	fieldVideoData
	fieldCount
)

var fieldNames = [fieldCount]string{
	fieldAudioData:            "audio_data",
	fieldBackground:           "background",
	fieldCacheSalt:            "cache_salt",
	fieldContinueFinalMessage: "continue_final_message",
	fieldDocuments:            "documents",
	fieldEcho:                 "echo",
	fieldExtraKey:             "extra_key",
	fieldImageData:            "image_data",
	fieldInput:                "input",
	fieldInputIDs:             "input_ids",
	fieldInstruct:             "instruct",
	fieldInstructions:         "instructions",
	fieldItemFirst:            "item_first",
	fieldItems:                "items",
	fieldLogprobs:             "logprobs",
	fieldLogprobStart:         "logprob_start_len",
	fieldLoRAPath:             "lora_path",
	fieldMaxCompletionTokens:  "max_completion_tokens",
	fieldMaxTokens:            "max_tokens",
	fieldMaxOutputTokens:      "max_output_tokens",
	fieldMessages:             "messages",
	fieldModel:                "model",
	fieldN:                    "n",
	fieldOutputConfig:         "output_config",
	fieldPositionalEmbeds:     "positional_embed_overrides",
	fieldPreviousResponseID:   "previous_response_id",
	fieldPrompt:               "prompt",
	fieldQuery:                "query",
	fieldReasoning:            "reasoning",
	fieldReasoningEffort:      "reasoning_effort",
	fieldReturnCacheDetails:   "return_cached_tokens_details",
	fieldReturnHiddenStates:   "return_hidden_states",
	fieldReturnLogprob:        "return_logprob",
	fieldReturnRoutedExperts:  "return_routed_experts",
	fieldRID:                  "rid",
	fieldSamplingParams:       "sampling_params",
	fieldSessionID:            "session_id",
	fieldSessionParams:        "session_params",
	fieldStream:               "stream",
	fieldStreamOptions:        "stream_options",
	fieldSystem:               "system",
	fieldTask:                 "task",
	fieldTemplateKwargs:       "chat_template_kwargs",
	fieldText:                 "text",
	fieldThinking:             "thinking",
	fieldToolChoice:           "tool_choice",
	fieldTools:                "tools",
	fieldVideoData:            "video_data",
}

var fieldsByName = func() map[string]field {
	byName := make(map[string]field, fieldCount)
	for f, name := range fieldNames {
		byName[name] = field(f)
	}
	return byName
}()

func (f field) String() string { return fieldNames[f] }

// fields knows where each field's last value lies in a body.
type fields struct {
	body    string // shares the caller's memory
	spans   [fieldCount]pyjson.Span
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

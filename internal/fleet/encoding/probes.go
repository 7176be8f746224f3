package encoding

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/prompt"
)

const (
	fixTokenizer = "give the router a copy of the worker's tokenizer in --tokenizer-path, or start the worker with the others' --tokenizer-path"
	fixTemplate  = "give the router a copy of the worker's template in --chat-template, or start the worker with the others' --chat-template"
)

// A Probe is a made-up prompt on which the router's token ids are compared with a worker's.
type Probe struct {
	Name  string
	Route prompt.Route
	// Members are the body's, less the model and the length of the answer.
	Members string
	// Cause is what differs, if this is the first probe whose ids do.
	Cause, Fix string
}

// BasicProbes lists the probes for plain requests. The text comes first, so that a
// wrong tokenizer is not blamed on the template.
var BasicProbes = []Probe{
	{"text", prompt.Completions, `"prompt":"Ferry 12 left at 09:45,  didn't it?\n\tGrüße, 你好 🙂"`, "the tokenizer", fixTokenizer},
	{"a chat", prompt.Chat, `"messages":[{"role":"system","content":"Answer briefly."},` +
		`{"role":"user","content":"When is the next ferry?"},{"role":"assistant","content":"At 09:45."},` +
		`{"role":"user","content":"And the one after it?"}]`, "the chat template", fixTemplate},
	// /tokenize rebuilds a tool before it renders it. This one is spelled as it would be rebuilt.
	{"a chat with tools", prompt.Chat, `"messages":[{"role":"user","content":"When is high tide in Brest?"}],` +
		`"tools":[{"type":"function","function":{"description":"Look up the tides.","name":"tides",` +
		`"parameters":{"type":"object","properties":{"port":{"type":"string"}},"required":["port"]},"strict":false}}]`, "the rendering of tools", fixTemplate},
}

// allProbes adds a probe for the switches that clients most often pass to a template.
var allProbes = append(slices.Clip(BasicProbes), Probe{
	"a chat with template kwargs", prompt.Chat, `"messages":[{"role":"user","content":"Is the ferry late?"}],` +
		`"chat_template_kwargs":{"enable_thinking":false,"thinking":true}`, "the handling of template kwargs", fixTemplate,
})

// ProbeBody returns a request for one token. The model may be empty.
func ProbeBody(model, members string) []byte {
	// A worker takes what follows a colon for an adapter, and accepts any name.
	if model == "" || strings.Contains(model, ":") {
		model = "default"
	}
	name, _ := json.Marshal(model) // every string can be encoded
	return fmt.Appendf(nil, `{"model":%s,"max_tokens":1,%s}`, name, members)
}

// Encoded is a prompt by the worker's account. It has no IDs if only their count is known.
type Encoded struct {
	IDs   []uint32
	Count int
}

// DifferenceFrom describes how the router's ids differ, and is empty if they do not.
func (e Encoded) DifferenceFrom(ours []uint32) string {
	counts := fmt.Sprintf("the router computes %d tokens and the worker %d", len(ours), e.Count)
	if e.IDs != nil && !slices.Equal(ours, e.IDs) {
		shared := 0
		for shared < min(len(ours), len(e.IDs)) && ours[shared] == e.IDs[shared] {
			shared++
		}
		return fmt.Sprintf("%s; they differ from token %d on", counts, shared+1)
	}
	if len(ours) != e.Count {
		return counts
	}
	return ""
}

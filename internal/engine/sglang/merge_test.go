package sglang

import (
	"encoding/json"
	"strings"
	"testing"
)

// In these, L stands for the name of a list, and E for that of the experts.
var merges = []struct{ name, prefill, decode, want string }{
	{"an empty list", `{L:[[null,1,"]"]]}`, `{L:[]}`, `{L:[[null,1,"]"]]}`},
	{"two lists", `{L:[1]}`, `{L:[2]}`, `{L:[1,2]}`},
	{"spaces", "{L : [\n 1\n]}", "{L: [\n]}", "{L: [\n 1\n]}"},
	{"a batch", `[{L:[]},{L:[2]}]`, `[{L:[3]},{L:[]},{L:[]}]`, `[{L:[3]},{L:[2]},{L:[]}]`},
	{"a prefill without any", `{}`, `{L:[2]}`, `{L:[2]}`},
	{"a prefill that is cut short", `{L:[1,`, `{L:[2]}`, `{L:[2]}`},
	{"text that quotes the name", `{L:[1]}`, `{"text":"\"input_token_logprobs\":[]",L:[]}`, `{"text":"\"input_token_logprobs\":[]",L:[1]}`},
	{"an error", `{"meta_info":{L:[1]}}`, `{"error":{}}`, `{"error":{}}`},
	{
		"the other lists", `{"meta_info":{"input_top_logprobs":[null,[1]],"input_token_ids_logprobs":[[2]],"output_top_logprobs":[3]}}`,
		`{"meta_info":{"input_top_logprobs":[],"input_token_ids_logprobs":[],"output_top_logprobs":[3,4]}}`,
		`{"meta_info":{"input_top_logprobs":[null,[1]],"input_token_ids_logprobs":[[2]],"output_top_logprobs":[3,4]}}`,
	},
	{
		"the flat forms", `{"input_top_logprobs_shape":[2,1],"input_top_logprobs_val_flat_b64":"AA==","input_top_logprobs_null_prefix":1}`,
		`{"input_top_logprobs_shape":[0,1],"input_top_logprobs_null_prefix":0}`,
		`{"input_top_logprobs_shape":[2,1],"input_top_logprobs_null_prefix":1,"input_top_logprobs_val_flat_b64":"AA=="}`,
	},
	{"experts", `{"meta_info":{E:"AQI="}}`, `{"meta_info":{E:"Aw=="}}`, `{"meta_info":{E:"AQID"}}`},
	{
		"experts at the end of a stream", `data: {"meta_info":{E:"AQI="}}`, "data: {\"meta_info\":{\"finish_reason\":null}}\n\ndata: {\"meta_info\":{\"finish_reason\":{}}}\n\n",
		"data: {\"meta_info\":{\"finish_reason\":null}}\n\ndata: {\"meta_info\":{\"finish_reason\":{},E:\"AQI=\"}}\n\n",
	},
	{
		"a chat's experts", `{"choices":[{"meta_info":{E:"AQI="}}],"sglext":{E:"AQI="}}`, `{"choices":[{"meta_info":{E:"Aw=="}}],"sglext":{E:"Aw==","a":1}}`,
		`{"choices":[{"meta_info":{E:"AQID"}}],"sglext":{E:"AQID","a":1}}`,
	},
	{"those of a chat of one token", `{"sglext":{E:"AQI=","a":1}}`, `{"id":"a"}`, `{"id":"a","sglext":{E:"AQI="}}`},
	{"events", "data: {L:[1]}\n\ndata: {L:[1]}\n\ndata: [DONE]\n\n", ": a\n\ndata: {L:[]}\r\n\r\ndata:{L:[]}\n\n", ": a\n\ndata: {L:[1]}\r\n\r\ndata:{L:[1]}\n\n"},
	{"a batch's events", "data: {L:[2],\"index\":1}\n\ndata: {L:[1],\"index\":0}\n\n", "data: {\"index\":1,L:[]}\n\n", "data: {\"index\":1,L:[2]}\n\n"},
}

func spelled(text string) []byte {
	return []byte(strings.NewReplacer("L:", `"input_token_logprobs":`, "L :", `"input_token_logprobs" :`, "E:", `"routed_experts":`).Replace(text))
}

func TestWhatThePrefillComputedIsMerged(t *testing.T) {
	for _, test := range merges {
		if got := (Engine{}).MergePrefill(spelled(test.prefill))(spelled(test.decode)); string(got) != string(spelled(test.want)) {
			t.Errorf("%s:\n got %q\nwant %q", test.name, got, spelled(test.want))
		}
	}
}

func FuzzMergePrefill(f *testing.F) {
	for _, test := range merges {
		f.Add(test.prefill, test.decode)
	}
	f.Fuzz(func(t *testing.T, prefill, decode string) {
		reply := spelled(decode)
		merged := Engine{}.MergePrefill(spelled(prefill))(reply)
		if json.Valid(spelled(prefill)) && json.Valid(reply) && !json.Valid(merged) || string(reply) != string(spelled(decode)) {
			t.Fatalf("%q and %q made %q", prefill, decode, merged)
		}
	})
}

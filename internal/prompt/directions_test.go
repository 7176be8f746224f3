package prompt

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"
)

var directionTests = []struct {
	name  string
	route Route
	body  string
	want  Directions
}{
	{"an adapter in the model wins", Chat, `{"model":"base: sql ","lora_path":"other"}`, Directions{Adapter: "sql"}},
	{"a batch's first adapter", Generate, `{"lora_path":["sql","other"]}`, Directions{Adapter: "sql"}},
	{"an id", Chat, `{"rid":"a\u0062"}`, Directions{IDs: []string{"ab"}}},
	{"a batch's ids", Generate, `{"rid":["a",1,"b"]}`, Directions{IDs: []string{"a", "", "b"}}},
	{"a session", Generate, `{"session_params":{"rid":"r","id":"s"}}`, Directions{SessionID: "s"}},
	{"a session_id leaves the prompt alone", Generate, `{"session_id":"s"}`, Directions{CacheSession: "s"}},
	{"a response that is not to be kept", Responses, `{"store":false}`, Directions{Unstored: true}},
	{"experts", Chat, `{"return_routed_experts":true}`, Directions{RoutedExperts: true}},
	{"hidden states of a batch", Generate, `{"return_hidden_states":[false,true]}`, Directions{Unmergeable: "return_hidden_states"}},
	{"the last token's", Generate, `{"return_hidden_states":"last"}`, Directions{}},
	{"a list of texts", Generate, `{"text":[ "a", "b" ]}`, Directions{ListedPrompts: 2}},
	{"a list of lists of ids", Generate, `{"input_ids":[[1],[2],[3]]}`, Directions{ListedPrompts: 3}},
	{"a list of one", Completions, `{"prompt":["a"]}`, Directions{ListedPrompts: 1}},
	{"one prompt's ids", Completions, `{"prompt":[1,2,3]}`, Directions{}},
	{"an empty list", Completions, `{"prompt":[]}`, Directions{}},
	{"samples", Chat, `{"n":2}`, Directions{ManySamples: true}},
	{"samples in quotes", Completions, `{"n":"2"}`, Directions{ManySamples: true}},
	{"the last n counts", Chat, `{"n":2,"n":1}`, Directions{}},
	{"samples of a batch", Generate, `{"sampling_params":[{"n":2.0}]}`, Directions{ManySamples: true}},
	{"n is no field of /generate", Generate, `{"n":2,"sampling_params":{"stop":{"n":2}}}`, Directions{}},
	{"log probabilities", Generate, `{"return_logprob":true}`, Directions{InputLogprobs: true}},
	{"log probabilities of a batch", Generate, `{"return_logprob":[true,false]}`, Directions{InputLogprobs: true}},
	{"of the prompt", Generate, `{"return_logprob":true,"logprob_start_len":0}`, Directions{InputLogprobs: true, BypassesCache: true}},
	{"of the answer alone", Generate, `{"return_logprob":true,"logprob_start_len":-1}`, Directions{InputLogprobs: true}},
	{"a start without them", Generate, `{"logprob_start_len":0}`, Directions{}},
	{"embeddings in place of tokens", Generate, `{"positional_embed_overrides":{}}`, Directions{BypassesCache: true}},
	{"an echo with log probabilities", Completions, `{"echo":true,"logprobs":1}`, Directions{BypassesCache: true, Unmergeable: "logprobs with echo"}},
	{"an echo with none", Completions, `{"echo":true,"logprobs":0}`, Directions{}},
	{"an echo alone", Completions, `{"echo":true}`, Directions{}},
	{"cache details", Chat, `{"return_cached_tokens_details":true}`, Directions{WantsCacheDetails: true}},
	{"none", Generate, `{"return_logprob":false}`, Directions{}},
}

func TestDirections(t *testing.T) {
	for _, test := range directionTests {
		body := []byte(test.body + " \n")
		got := Skim(test.route, body).Directions
		got.DetailsEdit, got.ModelAt.Start, got.ModelAt.End = Edit{}, 0, 0
		clear(body) // nothing in got may point into it
		test.want.End = len(test.body) - len("}")
		if !reflect.DeepEqual(got, test.want) {
			t.Errorf("%s:\n got %+v\nwant %+v", test.name, got, test.want)
		}
	}
}

func TestAServedNameKeepsItsColons(t *testing.T) {
	names := Names{"s3://bucket/m": "", "m:8b": "", "m": "", "sql:2": "sql:2"}
	for name, want := range map[string]string{
		"s3://bucket/m": "", "s3://bucket/m:sql": "sql", "m:8b": "", "m:8b: sql:2": "sql:2", "m:sql": "sql", "sql:2": "sql:2", "other:a:b": "a:b", "m:": "",
	} {
		if got := names.Skim(Chat, []byte(`{"model":"`+name+`"}`)).Directions.Adapter; got != want {
			t.Errorf("%s has the adapter %q, want %q", name, got, want)
		}
	}
}

func TestDetailsEdit(t *testing.T) {
	const asking = `"return_cached_tokens_details":`
	for body, want := range map[string]string{
		`{"prompt":"a" }`:              `{"prompt":"a",` + asking + `true }`,
		`{` + asking + ` false,"n":1}`: `{` + asking + ` true,"n":1}`,
		`{"logprobs":2,"stream":true}`: `{"logprobs":2,"stream":true,` + asking + `true}`,
		`{"logprobs":false}`:           `{"logprobs":false,` + asking + `true}`,
		`{` + asking + `true}`:         "",
		`{` + asking + `null}`:         "",
		`{"logprobs":2}`:               "",
		`{"n":2}`:                      "",
		`{"prompt":["a","b"]}`:         "",
		`{}`:                           "",
		`{"prompt":`:                   "",
	} {
		got := ""
		if edit := Skim(Completions, []byte(body)).Directions.DetailsEdit; edit != (Edit{}) {
			got = body[:edit.Start] + edit.Text + body[edit.End:]
		}
		if got != want {
			t.Errorf("%s became %q, want %q", body, got, want)
		}
	}
}

func TestDirectionsAreBounded(t *testing.T) {
	long := `"` + strings.Repeat("a", 2*maxNameBytes) + `"`
	got := Skim(Generate, []byte(`{"lora_path":`+long+`,"session_params":{"id":`+long+`},"rid":[`+long+strings.Repeat(`,"a"`, 2*maxIDs)+`]}`)).Directions
	if len(got.IDs) != maxIDs || len(got.IDs[0]) != maxNameBytes || len(got.Adapter) != maxNameBytes || len(got.SessionID) != maxNameBytes {
		t.Errorf("%d ids, an adapter of %d bytes and a session of %d", len(got.IDs), len(got.Adapter), len(got.SessionID))
	}
}

func FuzzDirections(f *testing.F) {
	for _, test := range directionTests {
		f.Add([]byte(test.body))
	}
	for _, body := range []string{`{}`, `[1]`, `{"rid":["a"`, `{"session_id":"s","model":"m"} x`} {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		original := bytes.Clone(body)
		SkimPlain(body)
		for route := range Responses + 1 {
			request := Skim(route, body)
			end := request.Directions.End
			if edit := request.UsageEdit; edit != nil && end > 0 && edit.End > end {
				t.Fatalf("%s: the usage edit ends at %d, after the last member at %d", route, edit.End, end)
			}
			var members map[string]json.RawMessage
			if json.Unmarshal(body, &members) != nil {
				continue
			}
			if (end > 0) != (len(members) > 0) {
				t.Fatalf("%s: the end is %d in an object of %d members", route, end, len(members))
			}
			spliced := string(body[:end]) + `,"added":1` + string(body[end:])
			if end > 0 && (json.Unmarshal([]byte(spliced), &members) != nil || string(members["added"]) != "1") {
				t.Fatalf("%s: adding a member made %s", route, spliced)
			}
		}
		if !bytes.Equal(body, original) {
			t.Fatal("the body changed")
		}
	})
}

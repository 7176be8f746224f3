package prompt

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"
)

func apply(body []byte, edit *Edit) string {
	return string(body[:edit.Start]) + edit.Text + string(body[edit.End:])
}

// checkEdit fails unless the edit turns include_usage on and changes nothing else.
func checkEdit(t *testing.T, body []byte, edit *Edit) {
	t.Helper()
	edited := []byte(apply(body, edit))
	if json.Valid(edited) != json.Valid(body) {
		t.Fatalf("%s became %s", body, edited)
	}
	decode := func(text []byte) (v map[string]any) {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		_ = decoder.Decode(&v)
		return v
	}
	if !json.Valid(body) {
		return
	}
	want := decode(body)
	if want["stream_options"] == nil {
		want["stream_options"] = map[string]any{}
	}
	want["stream_options"].(map[string]any)["include_usage"] = true
	if !reflect.DeepEqual(decode(edited), want) {
		t.Fatalf("%s became %s", body, edited)
	}
}

func TestUsageEdit(t *testing.T) {
	const start = `{ "seed":18446744073709551615, "stream" : true`
	tests := []struct{ name, rest, want string }{
		{"no options", ` }`, `,"stream_options":{"include_usage":true} }`},
		{"null options", `,"stream_options": null }`, `,"stream_options": {"include_usage":true} }`},
		{"empty options", `,"stream_options":{ }}`, `,"stream_options":{"include_usage":true }}`},
		{"other options", `,"stream_options":{"x":1.50}}`, `,"stream_options":{"include_usage":true,"x":1.50}}`},
		{"usage off", `,"stream_options":{"include_usage": false,"x":1}}`, `,"stream_options":{"include_usage": true,"x":1}}`},
		{"usage null", `,"stream_options":{"include_usage":null}}`, `,"stream_options":{"include_usage":true}}`},
		{
			"the last of repeated keys",
			`,"stream_options":{"include_usage":true},"stream_options":{"include_usage":true,"include_usage":0}}`,
			`,"stream_options":{"include_usage":true},"stream_options":{"include_usage":true,"include_usage":true}}`,
		},
		{"usage on", `,"stream_options":{"include_usage":true}}`, ""},
		{"usage on, loosely", `,"stream_options":{"include_usage":"on"}}`, ""},
		{"options that the worker refuses", `,"stream_options":[]}`, ""},
		{"a flag that the worker refuses", `,"stream_options":{"include_usage":"maybe"}}`, ""},
		{"no stream", `,"stream":false}`, ""},
		{"broken JSON", `,`, ""},
	}
	r := NewReader()
	for _, tt := range tests {
		body := []byte(start + tt.rest)
		for _, route := range []Route{Chat, Completions} {
			edit := r.Read(route, body).UsageEdit
			if (edit != nil) != (tt.want != "") || edit != nil && apply(body, edit) != start+tt.want {
				t.Errorf("%s: got the edit %+v", tt.name, edit)
			}
		}
		if edit := r.Read(Generate, body).UsageEdit; edit != nil {
			t.Errorf("%s: /generate got the edit %+v", tt.name, edit)
		}
	}
}

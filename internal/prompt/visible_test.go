package prompt

import (
	"slices"
	"testing"

	"github.com/warmpath/warmpath/internal/observe/record"
)

func TestVisibility(t *testing.T) {
	tests := []struct {
		name  string
		route Route
		body  string
		want  record.Visibility
	}{
		{"a chat", Chat, `{"messages":[` + hello + `]}`, record.Visible},
		{"a batch's first prompt", Generate, `{"text":["a","b"]}`, record.Visible},
		{"a salt", Generate, `{"text":"a","cache_salt":"s"}`, record.Visible},
		{"an adapter", Generate, `{"text":"a","lora_path":"l"}`, record.Aliased},
		{"an adapter in the model's name", Chat, `{"model":"m:l","messages":[` + hello + `]}`, record.Aliased},
		{"an extra key", Generate, `{"text":"a","extra_key":"k"}`, record.Aliased},
		{"an image", Chat, `{"messages":[` + imageTurn("u") + `]}`, record.Hidden},
		{"a session", Generate, `{"text":"a","session_params":{"id":"s"}}`, record.Hidden},
		{"bytes", Chat, `{"messages":[{"role":"critic","content":"a"}]}`, record.Hidden},
	}
	r := readers(t)[Tokens]
	defer r.KeepIDs()()
	for _, tt := range tests {
		if got := r.Read(tt.route, []byte(tt.body)); got.Visibility != tt.want || (got.IDs != nil) != (tt.want == record.Visible) {
			t.Errorf("%s: visibility %d with %d ids, want %d", tt.name, got.Visibility, len(got.IDs), tt.want)
		}
	}
}

func TestIDsAreKeptUntilTheLastRelease(t *testing.T) {
	r := NewReader()
	read := func() Request {
		body := []byte(`{"input_ids":[1,2,3],"cache_salt":"s"}`)
		defer clear(body) // nothing in the request may point into it
		return r.Read(Generate, body)
	}
	first, second := r.KeepIDs(), r.KeepIDs()
	first()
	first()
	if got := read(); !slices.Equal(got.IDs, []uint32{1, 2, 3}) || got.Salt != "s" {
		t.Errorf("with one keeper left: ids %v, salt %q", got.IDs, got.Salt)
	}
	second()
	if got := read(); got.IDs != nil {
		t.Errorf("with no keeper: ids %v", got.IDs)
	}
}

package prompt

import (
	"reflect"
	"strings"
	"testing"
)

func TestASketchDependsOnTheBodyAlone(t *testing.T) {
	text := strings.Repeat("Be brief. ", 60)
	for basis, r := range readers(t) {
		r.MakeSketches()
		read := func() Request {
			body := []byte(`{"tools":[{"type":"function","function":{"name":"f"}}],"messages":[{"role":"system","content":"` + text + `"},{"role":"user","content":"Why?"}]}`)
			defer clear(body) // nothing in the sketch may point into it
			return r.Read(Chat, body)
		}
		first, second := read(), read()
		s := first.Sketch
		if !reflect.DeepEqual(s, second.Sketch) {
			t.Errorf("%s: got %+v and then %+v", basis, s, second.Sketch)
		}
		if len(s.Keys) != s.Bytes/BlockBytes || s.Keys[1] != first.Prompt.PrefixKey(2*BlockTokens) || s.OfBytes != (basis == Bytes) ||
			len(s.Messages) != 2 || s.Messages[0].Role != "system" || s.Messages[0].Bytes != len(text) || s.Tools.Bytes == 0 {
			t.Errorf("%s: got %+v", basis, s)
		}
		held := first.HeldBytes()
		first.Sketch = nil
		if extra := held - first.HeldBytes(); extra < int64(s.Bytes/8) {
			t.Errorf("%s: the sketch of %d bytes counts as %d", basis, s.Bytes, extra)
		}
	}
}

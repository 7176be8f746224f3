package prompt

import (
	"context"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestTextBeyondTheBoundIsMatchedOnBytes(t *testing.T) {
	r := readers(t)[Tokens]
	half := strings.Repeat("x", maxTokenizedBytes/2+1)
	user, assistant := `{"role":"user","content":"`+half+`"}`, `{"role":"assistant","content":"`+half+`"}`
	for body, route := range map[string]Route{
		`{"text":"` + half + half + `"}`:                                              Generate,
		`{"messages":[` + user + `,` + user + `]}`:                                    Chat,
		`{"continue_final_message":true,"messages":[` + user + `,` + assistant + `]}`: Chat,
	} {
		w := newWorkspace()
		w.limits = limits{textBytes: maxTokenizedBytes} // without a clock, so that only the size can be the cause
		if got := r.read(w, r.encoder.Load(), route, []byte(body)); got.Basis != Bytes {
			t.Errorf("%.40s: basis %s", body, got.Basis)
		}
		w.release()
	}
	if got := r.Read(Chat, []byte(`{"messages":[`+imageTurn(half+half)+`]}`)); got.Basis != Tokens {
		t.Errorf("a large image is no text, but the basis is %s", got.Basis)
	}
}

func TestSlowWorkEndsWithTheClientOrTheTime(t *testing.T) {
	gone, leave := context.WithCancel(t.Context())
	leave()
	word := strings.Repeat("x", 100_000)
	for body, route := range map[string]Route{
		`{"text":"` + word + `"}`:                                       Generate,
		`{"text":"` + word + `<image>","image_data":"u"}`:               Generate,
		`{"messages":[{"role":"user","content":"` + word + `"}]}`:       Chat,
		`{"messages":[` + strings.Repeat(hello+",", 100) + hello + `]}`: Chat,
		`{"messages":[` + imageTurn("u") + `]}`:                         Chat,
	} {
		r := readers(t)[Tokens] // with nothing cached
		if got := r.ReadContext(gone, route, []byte(body)); got.Basis != Bytes {
			t.Errorf("%.40s: basis %s after the client has left", body, got.Basis)
		}
		w := newWorkspace()
		w.limits.ctx, w.limits.deadline = t.Context(), time.Now().Add(-time.Second)
		if got := r.read(w, r.encoder.Load(), route, []byte(body)); got.Basis != Bytes {
			t.Errorf("%.40s: basis %s after the deadline", body, got.Basis)
		}
		w.release()
		// A stop must leave no partial ids in a cache.
		if got, want := r.Read(route, []byte(body)), readers(t)[Tokens].Read(route, []byte(body)); got.Basis != Tokens || !reflect.DeepEqual(got, want) {
			t.Errorf("%.40s: then %d %s, want %d tokens", body, got.Prompt.Tokens(), got.Basis, want.Prompt.Tokens())
		}
	}
}

func TestShallowReadsKeepWhatRelayingNeeds(t *testing.T) {
	all := readers(t)
	body := []byte(`{"model":"m","stream":true,"messages":[` + hello + `]}`)
	want := all[Bytes].Read(Chat, body)
	if got := all[Tokens].ReadBytes(Chat, body); !reflect.DeepEqual(got, want) {
		t.Errorf("ReadBytes = %+v, want %+v", got, want)
	}
	if got, want := Skim(Chat, body), (Request{Model: "m", Stream: true, Batch: 1, UsageEdit: want.UsageEdit, Directions: want.Directions}); !reflect.DeepEqual(got, want) {
		t.Errorf("Skim = %+v, want %+v", got, want)
	}
	if got := Skim(Responses, []byte(`{"input":"a","previous_response_id":"resp_1"}`)); got.PreviousResponseID != "resp_1" {
		t.Errorf("Skim lost the earlier response: %+v", got)
	}
}

package replay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

func TestARealBodyChangesOnlyInStreamingAndSalt(t *testing.T) {
	const stream = `"stream":true,"stream_options":{"include_usage":true}}`
	tests := []struct {
		body string
		salt uint64
		want string
	}{
		{`{"z":1.0, "stream":false,"model":"own","a":{"y":1,"b":2},"stream_options":null}`, 0, `{"z":1.0,"model":"own","a":{"y":1,"b":2},` + stream},
		{`{"cache_salt":"tenant"}`, 0, `{"cache_salt":"tenant","model":"found",` + stream},
		{`{"cache_salt":"tenant"}`, 255, `{"model":"found","cache_salt":"00000000000000fftenant",` + stream},
	}
	for _, test := range tests {
		if got := (Body{JSON: []byte(test.body)}).streamed("found", test.salt); string(got.JSON) != test.want {
			t.Errorf("%s became %s, want %s", test.body, got.JSON, test.want)
		}
	}
}

func TestARealBodyGoesToItsRouteWithTheKey(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if key := r.Header.Get("Authorization"); key != "Bearer right" {
			http.Error(w, "bad key "+key, http.StatusUnauthorized)
			return
		}
		if r.URL.Path != CompletionsPath || !strings.HasPrefix(string(body), `{"prompt":"a",`) {
			t.Errorf("got %s %s", r.URL.Path, body)
		}
		fmt.Fprint(w, `data: {"choices":[{"text":"b","finish_reason":"stop"}]}`+"\n\n"+usageEvent+doneEvent)
	}))
	defer server.Close()
	driver := Driver{URL: server.URL, APIKey: "right", Bodies: map[uint64]Body{7: {CompletionsPath, []byte(`{"prompt":"a"}`)}}}
	session := Session{Turns: []Turn{{Input: Segment{ID: 7}}}}
	if result := play(t, driver, session)[0]; result.Err != nil || result.FirstToken == 0 {
		t.Errorf("result = %+v", result)
	}
	driver.APIKey = "wrong"
	if err := play(t, driver, session)[0].Err; err == nil || err.Error() != `status 401: "bad key Bearer [key]"` {
		t.Errorf("Err = %v", err)
	}
}

func TestSaltsKeepPromptsApart(t *testing.T) {
	openings := make(chan string, 2)
	driver := serve(t, func(w http.ResponseWriter, _ *http.Request, messages []message) {
		openings <- messages[0].Content
		fmt.Fprint(w, goodStream)
	})
	both := func(salt uint64, cacheOff bool) (first, second string) {
		driver.Salt, driver.CacheOff = salt, cacheOff
		play(t, driver, twoTurns())
		return <-openings, <-openings
	}
	first, second := both(1, false)
	if other, _ := both(2, false); first != second || other == first || len(strings.Fields(other)) != len(strings.Fields(first)) {
		t.Errorf("one salt gave %q and %q, and another %q", first, second, other)
	}
	if first, second := both(1, true); first == second {
		t.Errorf("with the cache off, two turns opened with %q", first)
	}
}

func TestAnInterruptedRunKeepsWhatHadFinished(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	driver := serve(t, func(w http.ResponseWriter, _ *http.Request, _ []message) { fmt.Fprint(w, goodStream) })
	driver.OnResult = func(Result) { cancel() }
	results, err := driver.Run(ctx, []Session{{Turns: []Turn{{}}}, {Start: time.Hour, Turns: []Turn{{}}}})
	if len(results) != 1 || results[0].Err != nil || !errors.Is(err, context.Canceled) {
		t.Errorf("Run = %+v, %v", results, err)
	}
}

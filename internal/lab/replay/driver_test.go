package replay

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	roleEvent   = `data: {"choices":[{"delta":{"role":"assistant","content":""}}]}` + "\n\n"
	textEvent   = `data: {"choices":[{"delta":{"content":"Say \"hi\"\n"}}]}` + "\n\n"
	finishEvent = `data: {"choices":[{"delta":{},"finish_reason":"length"}]}` + "\n\n"
	usageEvent  = `data: {"choices":[],"usage":{"prompt_tokens":10,"completion_tokens":3,"prompt_tokens_details":{"cached_tokens":4}}}` + "\n\n"
	doneEvent   = "data: [DONE]\n\n"
	goodStream  = roleEvent + textEvent + finishEvent + usageEvent + doneEvent
)

type message struct{ Role, Content string }

// serve starts a server that hands each chat's messages to reply.
func serve(t *testing.T, reply func(http.ResponseWriter, *http.Request, []message)) Driver {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var chat struct{ Messages []message }
		body, _ := io.ReadAll(r.Body)
		if err := json.Unmarshal(body, &chat); err != nil {
			t.Errorf("%v in %s", err, body)
		}
		reply(w, r, chat.Messages)
	}))
	t.Cleanup(server.Close)
	return Driver{URL: server.URL, Model: "m"}
}

func play(t *testing.T, driver Driver, sessions ...Session) []Result {
	t.Helper()
	results, err := driver.Run(t.Context(), sessions)
	if err != nil {
		t.Fatal(err)
	}
	return results
}

func twoTurns() Session {
	return Session{
		Prefix: []Segment{{1, 2}, {2, 2}},
		Turns:  []Turn{{Input: Segment{3, 2}}, {Pause: 20 * time.Millisecond, Input: Segment{4, 2}}},
	}
}

func TestLaterTurnsWaitForAndQuoteTheAnswer(t *testing.T) {
	text := func(id uint64) string { return string(Segment{id, 2}.AppendText(nil)) }
	system := message{"system", text(1) + text(2)}
	for standalone, want := range map[bool][]message{
		false: {system, {"user", text(3)}, {"assistant", "Say \"hi\"\n"}, {"user", text(4)}},
		true:  {system, {"user", text(4)}},
	} {
		chats := make(chan []message, 2)
		driver := serve(t, func(w http.ResponseWriter, _ *http.Request, messages []message) {
			chats <- messages
			w.Header().Set("x-warmpath-worker", "w1")
			fmt.Fprint(w, goodStream)
		})
		session := twoTurns()
		session.Standalone = standalone
		results := play(t, driver, session)

		<-chats
		if got := <-chats; !slices.Equal(got, want) {
			t.Errorf("standalone %t: the second turn is %q, want %q", standalone, got, want)
		}
		if got, want := results[1].Due, results[0].Latency+session.Turns[1].Pause; got != want {
			t.Errorf("the second turn was due at %v, want %v", got, want)
		}
		if r := results[1]; r.Err != nil || r.PromptTokens != 10 || r.CachedTokens != 4 || r.OutputTokens != 3 || !r.CacheReported || r.Worker != "w1" {
			t.Errorf("result = %+v", r)
		}
	}
}

func TestASlowServerDoesNotHoldBackArrivals(t *testing.T) {
	const users = 20
	var arrived sync.WaitGroup
	arrived.Add(users)
	driver := serve(t, func(w http.ResponseWriter, _ *http.Request, _ []message) {
		fmt.Fprint(w, roleEvent)
		w.(http.Flusher).Flush()
		arrived.Done()
		arrived.Wait()
		fmt.Fprint(w, goodStream)
	})
	driver.Speed = 1000
	var sessions []Session
	for i := range users {
		sessions = append(sessions, Session{Start: time.Duration(users-i) * time.Second, Turns: []Turn{{}}})
	}
	for i, result := range play(t, driver, sessions...) {
		if result.Err != nil || result.Due != time.Duration(i+1)*time.Second || result.Due+result.FirstToken < users*time.Second {
			t.Errorf("result %d = %+v; no token came before the last arrival", i, result)
		}
	}
}

func TestTimesCountFromTheIntendedSend(t *testing.T) {
	driver := serve(t, func(w http.ResponseWriter, _ *http.Request, _ []message) { fmt.Fprint(w, goodStream) })
	result := play(t, driver, Session{Start: -time.Hour, Turns: []Turn{{}}})[0]
	if result.Lag < time.Hour || result.FirstToken < result.Lag || result.Latency < result.FirstToken {
		t.Errorf("a request sent an hour late gave %+v", result)
	}
}

func TestAFailureIsNamedAndEndsItsSession(t *testing.T) {
	tests := []struct {
		name   string
		status int
		body   string
		want   string
	}{
		{"SGLang's error", 400, `{"object":"error","message":"too long"}`, `status 400: "too long"`},
		{"OpenAI's error", 503, `{"error":{"message":"no worker"}}`, `status 503: "no worker"`},
		{"a proxy's page", 502, "Bad\x1bGateway\n", `status 502: "Bad\x1bGateway"`},
		{"200 and then an error", 200, `data: {"error":{"message":"queue is full"}}` + "\n\n" + doneEvent, `error event: "queue is full"`},
		{"a cut stream", 200, roleEvent + textEvent, "ended before"},
		{"no finish reason", 200, textEvent + doneEvent, "ended before"},
		{"an abort", 200, strings.Replace(goodStream, "length", "abort", 1), "aborted"},
		{"a broken event", 200, "data: {\n\n", "not JSON"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			results := play(t, serve(t, func(w http.ResponseWriter, _ *http.Request, _ []message) {
				w.WriteHeader(test.status)
				fmt.Fprint(w, test.body)
			}), twoTurns())
			if len(results) != 1 || results[0].Err == nil || !strings.Contains(results[0].Err.Error(), test.want) {
				t.Errorf("results = %+v, want one failure with %q", results, test.want)
			}
		})
	}
}

func TestASilentServerTimesOut(t *testing.T) {
	driver := serve(t, func(_ http.ResponseWriter, r *http.Request, _ []message) { <-r.Context().Done() })
	driver.Timeout = 20 * time.Millisecond
	if err := play(t, driver, twoTurns())[0].Err; !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Err = %v", err)
	}
}

func TestCancelEndsTheRun(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	driver := serve(t, func(_ http.ResponseWriter, r *http.Request, _ []message) {
		cancel()
		<-r.Context().Done()
	})
	driver.OnResult = func(result Result) { t.Errorf("a cancelled request was reported: %+v", result) }
	if _, err := driver.Run(ctx, []Session{twoTurns(), {Start: time.Hour, Turns: []Turn{{}}}}); !errors.Is(err, context.Canceled) {
		t.Errorf("Run = %v", err)
	}
}

func TestStreamSpellings(t *testing.T) {
	for name, stream := range map[string]string{
		"CRLF":                strings.ReplaceAll(goodStream, "\n\n", "\r\n\r\n"),
		"no space":            strings.ReplaceAll(goodStream, "data: ", "data:"),
		"keep-alive comments": strings.ReplaceAll(goodStream, "data: ", ": ping\n\ndata: "),
		"null fields":         strings.ReplaceAll(goodStream, `{"choices":[{`, `{"error":null,"usage":null,"choices":[{`),
	} {
		var result Result
		answer, err := readStream(strings.NewReader(stream), &result, func() {})
		if err != nil || string(answer) != "Say \"hi\"\n" || result.CachedTokens != 4 {
			t.Errorf("%s: answer %q, %+v, %v", name, answer, result, err)
		}
	}
}

func FuzzReadStream(f *testing.F) {
	f.Add(goodStream)
	f.Add(`data: {"error":3,"choices":{"0":[]},"usage":{"prompt_tokens":"x"}}`)
	f.Fuzz(func(t *testing.T, stream string) {
		firstTokens := 0
		_, err := readStream(strings.NewReader(stream), &Result{}, func() { firstTokens++ })
		if firstTokens > 1 || err == nil && (firstTokens == 0 || !strings.Contains(stream, "[DONE]")) {
			t.Errorf("%d first tokens, error %v", firstTokens, err)
		}
	})
}

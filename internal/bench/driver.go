package bench

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"
)

// Driver plays sessions as streamed chat completions. It is open loop: a slow
// server delays a session's own next turn, and nothing else.
type Driver struct {
	// URL is the server's, without the /v1.
	URL   string
	Model string
	// Speed is how many times faster than real time the server runs. The
	// schedule is played that much faster, and results are scaled back. Zero
	// means 1.
	Speed float64
	// Timeout bounds one request, in real time. Zero means 10 minutes.
	Timeout time.Duration
	// OnResult, if set, is called as each request ends, from many goroutines.
	OnResult func(Result)
}

// Result is what became of one request. Times are on the schedule's clock.
type Result struct {
	Workload string
	// Due is when the request was meant to be sent. FirstToken and Latency
	// count from then, so a driver that falls behind hides no delay.
	Due                 time.Duration
	FirstToken, Latency time.Duration
	// Lag is how late the driver began to send.
	Lag time.Duration

	// The token counts are as the server reports them.
	PromptTokens, CachedTokens, OutputTokens int
	// CacheReported is false when the server gave no count of cached tokens.
	CacheReported bool
	// Worker is the x-warmpath-worker header, if there was one.
	Worker string
	// Err is nil if the whole answer arrived.
	Err error
}

const (
	defaultTimeout = 10 * time.Minute
	// SGLang drops a connection idle for 5 s. Let go first, so that no request
	// is written to a closing socket.
	idleTimeout        = 4 * time.Second
	maxIdleConnections = 1024
)

// Run returns when every session is over, with a result for each request sent,
// in order of Due. A session ends at its first failure, since later turns have
// no answer to quote. If ctx ends first, Run returns its error.
func (d Driver) Run(ctx context.Context, sessions []Session) ([]Result, error) {
	// This transport takes no proxy from the environment, which would be measured too.
	transport := &http.Transport{MaxIdleConnsPerHost: maxIdleConnections, IdleConnTimeout: idleTimeout, DisableCompression: true}
	defer transport.CloseIdleConnections()
	d.Speed = cmp.Or(d.Speed, 1)
	r := &run{Driver: d, client: &http.Client{Transport: transport, Timeout: cmp.Or(d.Timeout, defaultTimeout)}, start: time.Now()}

	var playing sync.WaitGroup
	for _, session := range slices.SortedStableFunc(slices.Values(sessions), func(a, b Session) int { return cmp.Compare(a.Start, b.Start) }) {
		if !r.sleepUntil(ctx, session.Start) {
			break
		}
		playing.Go(func() { r.play(ctx, &session) })
	}
	playing.Wait()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	slices.SortStableFunc(r.results, func(a, b Result) int { return cmp.Compare(a.Due, b.Due) })
	return r.results, nil
}

type run struct {
	Driver
	client *http.Client
	start  time.Time

	mu      sync.Mutex
	results []Result
}

func (r *run) now() time.Duration { return time.Duration(float64(time.Since(r.start)) * r.Speed) }

func (r *run) sleepUntil(ctx context.Context, due time.Duration) bool {
	timer := time.NewTimer(time.Duration(float64(due-r.now()) / r.Speed))
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return false
	case <-timer.C:
		return true
	}
}

func (r *run) play(ctx context.Context, session *Session) {
	// history is the start of a body: the model and the messages so far, each
	// followed by a comma.
	history := fmt.Appendf(nil, `{"model":%s,"messages":[`, quote(r.Model))
	if len(session.Prefix) > 0 {
		history = append(appendMessage(history, "system", session.Prefix...), ',')
	}
	due := session.Start
	for _, turn := range session.Turns {
		// The transport may read a body after the reply has come, so each is a copy.
		asked := appendMessage(history, "user", turn.Input)
		body := fmt.Appendf(slices.Clip(asked),
			`],"max_tokens":%d,"ignore_eos":true,"stream":true,"stream_options":{"include_usage":true}}`, turn.OutputTokens)
		due += turn.Pause
		if !r.sleepUntil(ctx, due) {
			return
		}
		result := Result{Workload: session.Workload, Due: due, Lag: max(0, r.now()-due)}
		var answer []byte
		answer, result.Err = r.send(ctx, body, &result)
		result.Latency = r.now() - due
		if ctx.Err() != nil {
			return
		}
		r.record(result)
		if result.Err != nil {
			return
		}
		due += result.Latency
		if !session.Standalone {
			history = fmt.Appendf(asked, `,{"role":"assistant","content":%s},`, quote(string(answer)))
		}
	}
}

func (r *run) send(ctx context.Context, body []byte, result *Result) (answer []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.URL+"/v1/chat/completions", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := r.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	result.Worker = response.Header.Get("x-warmpath-worker")
	if response.StatusCode != http.StatusOK {
		return nil, statusError(response)
	}
	return readStream(response.Body, result, func() { result.FirstToken = r.now() - result.Due })
}

func (r *run) record(result Result) {
	r.mu.Lock()
	r.results = append(r.results, result)
	r.mu.Unlock()
	if r.OnResult != nil {
		r.OnResult(result)
	}
}

func appendMessage(body []byte, role string, content ...Segment) []byte {
	body = fmt.Appendf(body, `{"role":%q,"content":"`, role)
	for _, segment := range content {
		body = segment.appendText(body)
	}
	return append(body, `"}`...)
}

func quote(text string) []byte {
	quoted, _ := json.Marshal(text) // every string can be encoded
	return quoted
}

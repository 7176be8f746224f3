package replay

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// Driver plays sessions as streamed chat completions. Without Clients it is open
// loop: a slow server delays a session's own next turn, and nothing else.
type Driver struct {
	// URL is the server's, without the /v1.
	URL   string
	Model string
	// APIKey, if set, is sent as a bearer token.
	APIKey string
	// Client, if set, is sent as x-client-id.
	Client string
	// Header is sent with every request, and wins over the driver's own headers.
	Header http.Header
	// SessionHeaders name the headers that carry each session's [Driver.SessionID].
	SessionHeaders []string
	// Clients, unless zero, closes the loop: that many sessions are played at once,
	// and the next starts when one ends.
	Clients int
	// Bodies holds the real requests that turns stand for, by the ID of the
	// turn's Input. Any other turn is sent as made-up words.
	Bodies map[uint64]Body
	// Salt keeps runs apart: two with different salts share nothing in any
	// cache. Zero sends real requests with no cache_salt of the driver's.
	Salt uint64
	// CacheOff gives each request a salt of its own, so that none finds anything cached.
	CacheOff bool
	// Speed is how many times faster than real time the server runs. The
	// schedule is played that much faster, and results are scaled back. Zero
	// means 1.
	Speed float64
	// Timeout bounds one request, in real time. Zero means 10 minutes.
	Timeout time.Duration
	// OnResult, if set, is called as each request ends, from many goroutines.
	OnResult func(Result)
	// OnCut, if set, is called likewise for each request that is open when the context
	// ends. Its FirstToken is zero if none had come.
	OnCut func(Result)
}

// SessionID names the nth session to start. Drivers that differ in Salt or Client share no id.
func (d Driver) SessionID(n int) string {
	return fmt.Sprintf("%s-%x-%d", cmp.Or(d.Client, "replay"), d.Salt, n)
}

// Result is what became of one request. Times are on the schedule's clock.
type Result struct {
	Workload string
	// Session is the session's place in the order of starts. Only a Driver sets it.
	Session int
	// Due is when the request was meant to be sent. FirstToken and Latency
	// count from then, so a driver that falls behind hides no delay.
	Due                 time.Duration
	FirstToken, Latency time.Duration
	// Lag is how late the driver began to send.
	Lag time.Duration
	// Held is the part of FirstToken for which a router says that it held the request.
	Held time.Duration
	// Opens and Closes mark a session's first turn and its last.
	Opens, Closes bool

	// The token counts are as the server reports them.
	PromptTokens, CachedTokens, OutputTokens int
	// CacheReported is false when the server gave no count of cached tokens.
	CacheReported bool
	// Worker is the x-warmpath-worker header, if there was one.
	Worker string
	// Err is nil if the whole answer arrived.
	Err error
}

// PerToken is the mean time between the answer's tokens, or zero if it has under two.
func (r *Result) PerToken() time.Duration {
	if r.OutputTokens <= 1 {
		return 0
	}
	return (r.Latency - r.FirstToken) / time.Duration(r.OutputTokens-1)
}

const (
	defaultTimeout = 10 * time.Minute
	// SGLang drops a connection idle for 5 s. Let go first, so that no request
	// is written to a closing socket.
	idleTimeout        = 4 * time.Second
	maxIdleConnections = 1024
	// An open loop against a stalled server would otherwise grow without end.
	maxOpenRequests = 50_000
)

var errTooManyOpen = fmt.Errorf("not sent: %d requests are open already", maxOpenRequests)

// Run returns when every session is over, with a result for each request sent,
// in order of Due. A session ends at its first failure, since later turns have
// no answer to quote. If ctx ends first, Run returns its error, with the results
// of the requests that were over by then.
func (d Driver) Run(ctx context.Context, sessions []Session) ([]Result, error) {
	d.Speed = cmp.Or(d.Speed, 1)
	r := &run{Driver: d, client: d.newClient(cmp.Or(d.Timeout, defaultTimeout)), start: time.Now()}
	defer r.client.CloseIdleConnections()

	var playing sync.WaitGroup
	ended := make(chan struct{}, len(sessions))
	for i, session := range slices.SortedStableFunc(slices.Values(sessions), byStart) {
		if d.Clients > 0 {
			if i >= d.Clients {
				<-ended // at once, if ctx ends
			}
			session.Start = r.now()
		}
		if ctx.Err() != nil || !r.sleepUntil(ctx, session.Start) {
			break
		}
		playing.Go(func() {
			r.play(ctx, i, &session)
			ended <- struct{}{}
		})
	}
	playing.Wait()
	slices.SortStableFunc(r.results, func(a, b Result) int { return cmp.Compare(a.Due, b.Due) })
	return r.results, ctx.Err()
}

type run struct {
	Driver
	client *http.Client
	start  time.Time

	requests atomic.Uint64 // counted only under CacheOff
	open     atomic.Int64

	mu      sync.Mutex
	results []Result
}

func (r *run) now() time.Duration { return time.Duration(float64(time.Since(r.start)) * r.Speed) }

func (r *run) sleepUntil(ctx context.Context, due time.Duration) bool {
	return wait.Sleep(ctx, time.Duration(float64(due-r.now())/r.Speed)) == nil
}

func (r *run) play(ctx context.Context, number int, session *Session) {
	var answers [][]byte // as JSON strings
	due := session.Start
	for i := range session.Turns {
		due += session.Turns[i].Pause
		if i > 0 && !r.sleepUntil(ctx, due) {
			return
		}
		body := r.body(session, i, answers)
		result := Result{Workload: session.Workload, Session: number, Due: due, Lag: max(0, r.now()-due), Opens: i == 0, Closes: i == len(session.Turns)-1}
		var answer []byte
		answer, result.Err = r.send(ctx, body, session.Class, &result)
		result.Latency = r.now() - due
		if ctx.Err() != nil {
			if r.OnCut != nil {
				r.OnCut(result)
			}
			return
		}
		r.record(result)
		if result.Err != nil {
			return
		}
		due += result.Latency
		if !session.Standalone && i+1 < len(session.Turns) {
			answers = append(answers, quote(string(answer)))
		}
	}
}

func (r *run) body(session *Session, turn int, answers [][]byte) Body {
	salt := r.Salt
	if r.CacheOff {
		salt += r.requests.Add(1)
	}
	if given, ok := r.Bodies[session.Turns[turn].Input.ID]; ok {
		return given.streamed(r.Model, salt)
	}
	return madeUpChat(r.Model, session, turn, answers, salt)
}

func (r *run) send(ctx context.Context, body Body, class record.Class, result *Result) (answer []byte, err error) {
	defer r.open.Add(-1)
	if r.open.Add(1) > maxOpenRequests {
		return nil, errTooManyOpen
	}
	header := http.Header{"Content-Type": {"application/json"}}
	if class != record.ClassDefault {
		header.Set("X-Smg-Priority", class.String())
	}
	for _, name := range r.SessionHeaders {
		header.Set(name, r.SessionID(result.Session))
	}
	request, err := r.newRequest(ctx, http.MethodPost, body.Path, header, bytes.NewReader(body.JSON))
	if err != nil {
		return nil, err
	}
	response, err := r.client.Do(request)
	if err != nil {
		return nil, withoutAddresses(err)
	}
	defer response.Body.Close()
	result.Worker = response.Header.Get("x-warmpath-worker")
	heldMillis, _ := strconv.ParseUint(response.Header.Get("x-warmpath-hold-ms"), 10, 32) // no header is no hold
	result.Held = seconds(float64(heldMillis) / 1000 * r.Speed)
	if response.StatusCode != http.StatusOK {
		return nil, r.refusal(response)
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

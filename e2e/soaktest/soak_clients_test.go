package soaktest_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

const (
	// Linux lets a socket hold up to 4 MiB that have not been sent.
	largeReplyBytes = 6 << 20
	// filler makes up a large reply, and occurs nowhere else in one.
	filler      = "~"
	uploadBytes = 1 << 20
	hogKey      = "hog-key"
	// A slow reader, or an upload, stalls for this long.
	stallTime = 400 * time.Millisecond
	// With its budget nearly full, the router closes an upload that has stalled for this long.
	cutAfter = 2 * time.Second
)

// A soakRequest is what its client and the workers know of one request. They find it by its mark.
type soakRequest struct {
	model   *soakModel
	number  int64
	mark    string
	route   rt.Route
	headers []string

	stream, cancels, large, tiny bool
	// kills is the role whose workers die of it, if any.
	kills string
	// countedIn is set when it has ended.
	countedIn atomic.Pointer[atomic.Int64]
}

func (s *soak) newRequest(m *soakModel) *soakRequest {
	r := &soakRequest{model: m, number: s.sent.Add(1), route: m.routes[rand.IntN(len(m.routes))], stream: rand.IntN(2) == 0}
	r.mark = fmt.Sprintf("(mark %d)", r.number)
	r.headers = append(rt.Bearer([]string{rt.APIKey, rt.APIKey, rt.RedKey, rt.BlueKey}[rand.IntN(4)]), "X-Request-Id", r.mark, "X-Client-Id", fmt.Sprint(rand.IntN(8)))
	if rand.IntN(4) == 0 {
		r.headers = append(r.headers, rt.RoutingKeyHeader, fmt.Sprint(rand.IntN(32)))
	}
	if rand.IntN(4) == 0 {
		r.headers = append(r.headers, tightLimits...)
	}
	return r
}

// body is the same each time. It starts with one of a hundred prefixes, or with an agent's context.
func (r *soakRequest) body() string {
	random := rand.New(rand.NewPCG(uint64(r.number), 0))
	var prompt string
	switch {
	case r.tiny:
		prompt = r.mark
	case random.IntN(3) == 0:
		prompt = rt.Prose(agentTokens, "agent", random.IntN(agents)) + r.mark
	default:
		prompt = rt.Prose(200, random.IntN(100)) + r.mark + rt.Prose(random.IntN(200), r.mark)
	}
	return rt.With(r.route.Body(prompt, r.stream), `"model":"`+r.model.name+`"`)
}

// begin shows the request to the workers, so it must not change afterwards.
func (r *soakRequest) begin() (end func()) {
	r.model.inFlight.Store(r.mark, r)
	return func() { r.model.inFlight.Delete(r.mark) }
}

func (s *soak) request(m *soakModel) {
	r := s.newRequest(m)
	r.cancels = rand.IntN(8) == 0
	s.send(r)
}

func (s *soak) send(r *soakRequest) {
	ctx := s.T.Context()
	if r.cancels {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, rand.N(20*time.Millisecond))
		defer cancel()
	}
	defer r.begin()()
	s.judge(r, s.Fetch(ctx, http.MethodPost, s.URL+r.route.Path, r.body(), r.headers...), ctx.Err() != nil)
}

func (s *soak) judge(r *soakRequest, got rt.Reply, cancelled bool) {
	marks := rt.Marker.FindAllString(got.Body, -1)
	// Each event of /generate repeats those before it, and so does the last.
	want := soakTokens
	if r.stream && r.route.Path == "/generate" {
		want += soakTokens * (soakTokens + 1) / 2
	}
	complete := got.Status == http.StatusOK && got.Err == nil && len(marks) == want && !strings.Contains(got.Body, `"error"`) &&
		(!r.large || strings.Count(got.Body, filler) == largeReplyBytes)
	cut := r.stream && len(marks) <= want && strings.Contains(got.Body, "stream_cut") && strings.Count(got.Body, "data: ") > 1

	count := &s.failed
	switch fault := r.model.fault.Load(); {
	case slices.ContainsFunc(marks, func(found string) bool { return found != r.mark }), got.Header != nil && got.Header.Get("X-Request-Id") != r.mark:
		count = &s.misdelivered
	case complete && r.stream:
		count = &s.streamed
	case complete:
		count = &s.whole
	case got.Err != nil && cancelled:
		count = &s.cancelled
	case cut && fault != nil && fault.cuts:
		count = &s.cut
	case fault == bare400Fault && len(marks) == 0 && strings.Contains(got.Body, bareMessage):
		count = &s.bare400s
		r.model.bare400s.Add(1)
	}
	if count == &s.failed || count == &s.misdelivered {
		s.complain(r, got)
	}
	r.model.held.note(got.Header)
	count.Add(1)
	r.countedIn.Store(count)
}

func (s *soak) complain(r *soakRequest, got rt.Reply) {
	during := "no fault"
	if fault := r.model.fault.Load(); fault != nil {
		during = fault.name
	}
	s.T.Errorf("during %s, %s on %s of %s got status %d, error %v and body %q",
		during, r.mark, r.route.Path, r.model.name, got.Status, got.Err, strings.ReplaceAll(got.Body, filler, ""))
	for line := range strings.Lines(s.Log.String()) {
		if strings.Contains(line, r.mark) {
			s.T.Log(strings.TrimSpace(line))
		}
	}
}

// readSlowly has two clients stall in large replies, one streamed and one not, and then read them to the end.
func (s *soak) readSlowly() {
	var readers sync.WaitGroup
	for _, stream := range []bool{false, true} {
		r := s.newRequest(s.models[rand.IntN(len(s.models))])
		r.route, r.stream, r.large = rt.PairRoutes[2], stream, true
		r.headers = append(rt.Bearer(rt.APIKey), "X-Request-Id", r.mark, "X-Client-Id", "slow")
		readers.Go(func() {
			defer r.begin()()
			// A connection that has been read quickly has a buffer in which the reply may fit.
			client := &http.Client{Timeout: s.Client.Timeout, Transport: &http.Transport{DisableKeepAlives: true}}
			response, err := client.Do(rt.NewRequest(s.T.Context(), http.MethodPost, s.URL+r.route.Path, r.body(), r.headers...)) //nolint:bodyclose // ReadReply closes it
			time.Sleep(stallTime)
			if !stream && s.Metric("in_flight_bytes") >= largeReplyBytes {
				s.backedUp.Add(1)
			}
			s.slowReads.Add(1)
			s.judge(r, rt.ReadReply(response, err), false)
		})
	}
	readers.Wait()
}

// stallUploads has one tenant begin uploads that would take the whole budget, and then give them up.
func (s *soak) stallUploads() {
	// The router has made room for all of a body once it has a quarter.
	start := rt.RawHead("POST "+rt.ChatPath+" HTTP/1.1", "Authorization: Bearer "+hogKey, fmt.Sprint("Content-Length: ", uploadBytes)) + strings.Repeat(" ", uploadBytes/4+1)
	var uploads []*net.TCPConn
	began := time.Now()
	for range soakBudgetBytes / uploadBytes {
		// The rig's own connections are kept until the test ends, and would count as growth.
		conn := rt.Must(net.Dial("tcp", s.Address)).(*net.TCPConn)
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(rt.Patience))
		_, _ = io.WriteString(conn, start) // a refusal may come first
		uploads = append(uploads, conn)
		s.stalledUploads.Add(1)
	}
	time.Sleep(stallTime)
	for _, conn := range uploads {
		_ = conn.CloseWrite()
		switch got := rt.ReadReply(http.ReadResponse(bufio.NewReader(conn), nil)); { //nolint:bodyclose // ReadReply closes it
		case got.Status == http.StatusServiceUnavailable && strings.Contains(got.Body, "memory budget"):
			s.refusedUploads.Add(1)
		case got.Status == 0 && !os.IsTimeout(got.Err) && time.Since(began) > cutAfter: // on a slow machine
		case got.Status != http.StatusBadRequest:
			s.T.Errorf("a stalled upload got status %d, error %v and body %q", got.Status, got.Err, got.Body)
		}
	}
}

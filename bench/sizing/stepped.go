package sizing

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/sglangrule"
	"github.com/warmpath/warmpath/internal/lab/simulate"
	"github.com/warmpath/warmpath/internal/lab/worker"
)

// placements compares a stepped run. It ends at the first difference, after which the trees differ too.
type placements struct {
	Requests int `json:"requests"`
	Alike    int `json:"alike"`
	// ByReason counts those by sglangrule.Reason.
	ByReason [3]int `json:"by_reason"`
}

// step sends requests one by one to workers that hold them open, and ends random ones in between.
// No timing is left in that, so the real router and the rule must make the very same choices.
func step(ctx context.Context, sessions []replay.Session, inFlight int, fleet simulate.Fleet, vocabulary *worker.Vocabulary) (p placements, err error) {
	workers := make([]harness.Worker, fleet.Workers)
	for i := range workers {
		workers[i] = holdingWorker(i)
	}
	// Eviction runs on the router's own timer, so only the timed run has it.
	options := fleet.SGLang
	options.EvictionInterval = 24 * time.Hour
	err = withRouter(ctx, workers, options, vocabulary, func(url string) (err error) {
		s := stepper{url: url, rule: sglangrule.New(fleet.Workers, options), random: rand.New(rand.NewPCG(fleet.Seed, 0))}
		p, err = s.play(ctx, sessions, inFlight)
		return err
	})
	return p, err
}

type stepper struct {
	url    string
	rule   *sglangrule.Router
	random *rand.Rand
	// order has the workers as the router first used them, which is the order in which it breaks ties.
	order []int
	// ready has the next turn of each session that is between turns.
	ready []turn
	open  []turn
}

type turn struct {
	session, number int
	worker          int
	stream          io.Closer
}

func (s *stepper) play(ctx context.Context, sessions []replay.Session, inFlight int) (p placements, err error) {
	defer func() {
		for _, t := range s.open {
			t.stream.Close()
		}
	}()
	p.Requests = replay.CountRequests(sessions)
	for started := 0; p.Alike < p.Requests; {
		if len(s.ready) == 0 && started < len(sessions) {
			s.ready, started = append(s.ready, turn{session: started}), started+1
		}
		if len(s.ready) == 0 || len(s.open) > p.Alike%inFlight { // The load rises from nothing, again and again.
			if err := s.endOne(ctx, sessions); err != nil {
				return p, err
			}
			continue
		}
		next := s.ready[0]
		chat := simulate.ChatOf(&sessions[next.session], next.session, next.number)
		chosen, stream, err := s.send(ctx, chat)
		if err != nil {
			return p, err
		}
		if !slices.Contains(s.order, chosen) {
			s.order = append(s.order, chosen)
		}
		var why sglangrule.Reason
		next.worker, why = s.rule.Place(0, chat)
		next.stream = stream
		s.ready, s.open = s.ready[1:], append(s.open, next)
		if next.worker != slices.Index(s.order, chosen) {
			break
		}
		p.Alike++
		p.ByReason[why]++
	}
	return p, nil
}

// send returns the worker that took the chat, and its open answer.
func (s *stepper) send(ctx context.Context, chat sglangrule.Chat) (int, io.Closer, error) {
	var messages []map[string]string
	for i, content := range chat {
		var text []byte
		for _, segment := range content {
			text = sglangrule.AppendText(text, segment)
		}
		if role := harness.Choose(i == 0, "system", harness.Choose(i%2 == 1, "user", "assistant")); len(text) > 0 {
			messages = append(messages, map[string]string{"role": role, "content": string(text)})
		}
	}
	body, err := json.Marshal(map[string]any{"model": worker.DefaultModelName, "messages": messages, "stream": true})
	if err != nil {
		return 0, nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url+replay.ChatPath, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, nil, err
	}
	chosen, err := strconv.Atoi(reply.Header.Get(workerHeader))
	if err != nil {
		return 0, nil, errors.Join(fmt.Errorf("a reply with status %s names no worker", reply.Status), reply.Body.Close())
	}
	return chosen, reply.Body, nil
}

// endOne returns once the router has counted the end of a request.
func (s *stepper) endOne(ctx context.Context, sessions []replay.Session) error {
	i := s.random.IntN(len(s.open))
	ended := s.open[i]
	s.open = slices.Delete(s.open, i, i+1)
	ended.stream.Close()
	s.rule.Finish(ended.worker)
	if ended.number+1 < len(sessions[ended.session].Turns) {
		s.ready = append(s.ready, turn{session: ended.session, number: ended.number + 1})
	}

	ctx, cancel := context.WithTimeoutCause(ctx, 10*time.Second, errors.New("the router's load stayed above its open requests"))
	defer cancel()
	for {
		var state struct{ Workers []struct{ Load int } }
		if err := (replay.Driver{URL: s.url}).GetJSON(ctx, "/workers", &state); err != nil {
			return err
		}
		load := 0
		for _, w := range state.Workers {
			load += w.Load
		}
		if load == len(s.open) {
			return nil
		}
		if err := wait.Sleep(ctx, time.Millisecond); err != nil {
			return err
		}
	}
}

const workerHeader = "X-Worker"

// A holdingWorker begins an answer with its number, and never ends it.
type holdingWorker int

func (w holdingWorker) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost {
			fmt.Fprintf(out, `{"model_path":%q}`, worker.DefaultModelName)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body) // the router's leaving is noticed only after the body
		out.Header().Set(workerHeader, strconv.Itoa(int(w)))
		out.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(out, "data: {}\n\n")
		_ = http.NewResponseController(out).Flush() // a failure shows in the client
		<-r.Context().Done()
	})}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	return server.Serve(listener)
}

package replicas

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/replica/protocol"
	"github.com/warmpath/warmpath/prefixindex"
)

const (
	// The engines are looked at this often.
	step = 10 * time.Millisecond
	// natsPayloadBytes is nats-server's default limit.
	natsPayloadBytes = 1 << 20
)

var epoch = time.Unix(1_800_000_000, 0)

// sent is what all the routers sent in the measured time, and what was open at its end.
type sent struct{ Requests, PromptTokens, Packets, Bytes, Open int }

type router struct {
	protocol.Ledger[*chat]
	protocol.Encoder
}

// A chat is a session, and its turn that is due or open.
type chat struct {
	*replay.Session
	turn    int
	due     time.Duration
	history []enginemodel.Run
	router  *router
	lease   *scheduler.Lease
}

// In a simulation one scheduler places for all the routers, as if they shared without delay.
type simulation struct {
	plan
	sent
	now       time.Duration
	random    *rand.Rand
	scheduler *scheduler.Scheduler
	engines   []*enginemodel.Engine
	group     []router
	due       map[time.Duration][]*chat // by the step that places them
	ids       []uint32
	out       *bufio.Writer
}

func workerURL(number int) string {
	return fmt.Sprintf("http://10.42.%d.%d:30000", number/200, number%200)
}

func newScheduler(workers int) *scheduler.Scheduler {
	s := scheduler.New(scheduler.Options{Seed: 1})
	for id := range workers {
		s.Join(epoch, scheduler.WorkerID(id), enginemodel.DefaultModel().PoolTokens)
	}
	return s
}

// simulate writes each packet after its time and its length.
func simulate(ctx context.Context, p plan, workload replay.Workload, rate float64, out io.Writer) (sent, error) {
	s := &simulation{
		plan: p, random: rand.New(rand.NewPCG(1, 1)), scheduler: newScheduler(p.Workers),
		group: make([]router, p.Routers), due: map[time.Duration][]*chat{}, out: bufio.NewWriter(out),
	}
	for i := range s.group {
		s.group[i].Sender = protocol.ID(i + 1)
	}
	for range p.Workers {
		engine, err := enginemodel.New(enginemodel.DefaultModel())
		if err != nil {
			return sent{}, err
		}
		s.engines = append(s.engines, engine)
	}
	end := p.WarmUp + p.Length
	sessions := workload.Traffic(int(1.1*rate*end.Seconds())+100)(rate, p.Workers, 1)
	for i := range sessions {
		c := &chat{Session: &sessions[i], due: sessions[i].Start}
		for _, segment := range c.Prefix {
			c.history = append(c.history, runOf(segment))
		}
		s.schedule(c)
	}
	for ; s.now < end; s.now += step {
		if err := cmp.Or(ctx.Err(), s.advance()); err != nil {
			return sent{}, err
		}
	}
	return s.sent, s.out.Flush()
}

func runOf(segment replay.Segment) enginemodel.Run {
	return enginemodel.Run{First: rand.NewPCG(segment.ID, 0).Uint64(), Tokens: segment.Tokens}
}

func (s *simulation) schedule(c *chat) {
	at := (c.due + step - 1).Truncate(step)
	s.due[at] = append(s.due[at], c)
}

func (s *simulation) advance() error {
	var events []enginemodel.Event
	for _, engine := range s.engines {
		events = engine.Advance(s.now, events)
	}
	for _, event := range events {
		s.settle(event)
	}
	slices.SortStableFunc(s.due[s.now], func(a, b *chat) int { return cmp.Compare(a.due, b.due) })
	for _, c := range s.due[s.now] {
		if err := s.place(c); err != nil {
			return err
		}
	}
	delete(s.due, s.now)
	if s.now%protocol.SnapshotInterval == 0 {
		for i := range s.group {
			s.group[i].Snapshot(s.now)
			s.send(&s.group[i])
		}
	}
	return nil
}

func (s *simulation) place(c *chat) error {
	turn := c.Turns[c.turn]
	request := &enginemodel.Request{
		PromptRuns: append(slices.Clip(c.history), runOf(turn.Input)),
		OutputRuns: []enginemodel.Run{{First: s.random.Uint64(), Tokens: turn.OutputTokens}}, Tag: c,
	}
	if !c.Standalone {
		c.history = slices.Concat(request.PromptRuns, request.OutputRuns)
	}
	// Prompts made of tokens carry marks, which are much of a short one's message.
	s.ids = s.ids[:0]
	for _, run := range request.PromptRuns {
		for i := range run.Tokens {
			s.ids = append(s.ids, uint32(run.First)+uint32(i))
		}
	}
	asked := scheduler.Request{Prompt: prefixindex.FromTokens(nil, s.ids), Stream: true, QuotesAnswer: c.turn > 0 && !c.Standalone}
	c.lease, c.router = s.scheduler.Place(epoch.Add(s.now), asked), &s.group[s.random.IntN(len(s.group))]
	c.router.Placed(c, workerURL(int(c.lease.Worker)), asked, c.lease.MatchedTokens)
	s.send(c.router)
	s.Open++
	if s.now >= s.WarmUp {
		s.Requests, s.PromptTokens = s.Requests+1, s.PromptTokens+len(s.ids)
	}
	return s.engines[c.lease.Worker].Submit(request)
}

func (s *simulation) settle(event enginemodel.Event) {
	c, now := event.Request.Tag.(*chat), epoch.Add(s.now)
	defer s.send(c.router)
	if event.Kind == enginemodel.FirstToken {
		s.scheduler.FirstToken(now, c.lease)
		c.router.FirstToken(c)
		return
	}
	outcome := scheduler.Outcome{
		OutputTokens: event.Request.Generated(), PromptTokens: c.lease.PromptTokens, CachedTokens: event.Request.CachedTokens(), Reported: true,
	}
	s.scheduler.Finish(now, c.lease, outcome)
	c.router.Finished(c, outcome)
	s.Open--
	c.turn++
	if c.turn < len(c.Turns) {
		c.due = s.now + c.Turns[c.turn].Pause
		s.schedule(c)
	}
}

// send follows every record, so none are coalesced: the most messages that there can be.
func (s *simulation) send(r *router) {
	records, _ := r.Take()
	r.Encode(records, natsPayloadBytes, func(packet []byte) {
		if s.now >= s.WarmUp {
			s.Packets, s.Bytes = s.Packets+1, s.Bytes+len(packet)
		}
		head := binary.AppendUvarint(binary.AppendUvarint(nil, uint64(s.now)), uint64(len(packet)))
		_, _ = s.out.Write(append(head, packet...)) // Flush returns the error
	})
}

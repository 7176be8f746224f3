package main

import (
	"bufio"
	"container/heap"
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
type sent struct{ requests, promptTokens, packets, bytes, open int }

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

type agenda []*chat

func (a agenda) Len() int           { return len(a) }
func (a agenda) Less(i, j int) bool { return a[i].due < a[j].due }
func (a agenda) Swap(i, j int)      { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(c any)        { *a = append(*a, c.(*chat)) }

func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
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
	agenda    agenda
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
func simulate(p plan, workload replay.Workload, rate float64, out io.Writer) (sent, error) {
	s := &simulation{
		plan: p, random: rand.New(rand.NewPCG(1, 1)), scheduler: newScheduler(p.workers),
		group: make([]router, p.routers), out: bufio.NewWriter(out),
	}
	for i := range s.group {
		s.group[i].Sender = protocol.ID(i + 1)
	}
	for range p.workers {
		engine, err := enginemodel.New(enginemodel.DefaultModel())
		if err != nil {
			return sent{}, err
		}
		s.engines = append(s.engines, engine)
	}
	end := p.warmUp + p.length
	sessions := workload.Traffic(int(1.1*rate*end.Seconds())+100)(rate, p.workers, 1)
	for i := range sessions {
		c := &chat{Session: &sessions[i], due: sessions[i].Start}
		for _, segment := range c.Prefix {
			c.history = append(c.history, runOf(segment))
		}
		heap.Push(&s.agenda, c)
	}
	for ; s.now < end; s.now += step {
		if err := s.advance(); err != nil {
			return sent{}, err
		}
	}
	return s.sent, s.out.Flush()
}

func runOf(segment replay.Segment) enginemodel.Run {
	return enginemodel.Run{First: rand.NewPCG(segment.ID, 0).Uint64(), Tokens: segment.Tokens}
}

func (s *simulation) advance() error {
	var events []enginemodel.Event
	for _, engine := range s.engines {
		events = engine.Advance(s.now, events)
	}
	for _, event := range events {
		s.settle(event)
	}
	for len(s.agenda) > 0 && s.agenda[0].due <= s.now {
		if err := s.place(heap.Pop(&s.agenda).(*chat)); err != nil {
			return err
		}
	}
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
	if s.open++; s.now >= s.warmUp {
		s.requests, s.promptTokens = s.requests+1, s.promptTokens+len(s.ids)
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
	s.open--
	if c.turn++; c.turn < len(c.Turns) {
		c.due = s.now + c.Turns[c.turn].Pause
		heap.Push(&s.agenda, c)
	}
}

// send follows every record, so none are coalesced: the most messages that there can be.
func (s *simulation) send(r *router) {
	records, _ := r.Take()
	r.Encode(records, natsPayloadBytes, func(packet []byte) {
		if s.now >= s.warmUp {
			s.packets, s.bytes = s.packets+1, s.bytes+len(packet)
		}
		head := binary.AppendUvarint(binary.AppendUvarint(nil, uint64(s.now)), uint64(len(packet)))
		_, _ = s.out.Write(append(head, packet...)) // Flush returns the error
	})
}

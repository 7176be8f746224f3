package demo

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

const (
	// Traffic is made and played in rounds of this much simulated time, which bounds its memory.
	roundDuration = 2 * time.Hour
	// A machine that cannot keep up skips sessions, or their backlog would slow it further.
	// This is for each worker and kind of traffic, and over twice what is usually open.
	maxKeptSessions = 12

	timestampedClient            = "support-bot"
	timestampedRequestsPerSecond = 0.1 // for each worker, in simulated time
	timestampedPromptTokens      = 6000
	maxTimestampedRequests       = 32
)

// keepBusy sends traffic until ctx ends. A request that fails shows on the dashboard.
func (d demo) keepBusy(ctx context.Context, url string) {
	var clients sync.WaitGroup
	for _, traffic := range trafficMix {
		driver := newDriver(url, d.speed)
		driver.Client = traffic.client
		send := func(session replay.Session) error { return play(ctx, driver, session) }
		clients.Go(func() { d.continueSchedule(ctx, traffic.workload, d.schedule(traffic.sessionsPerSecond), send) })
	}
	clients.Go(func() { d.sendTimestampedPrompts(ctx, url) })
	clients.Wait()
}

// continueSchedule continues a schedule from where it ended, so that its documents are
// already cached. Each later round has new ones.
func (d demo) continueSchedule(ctx context.Context, workload replay.Workload, schedule replay.Schedule, send func(replay.Session) error) {
	var open errgroup.Group
	open.SetLimit(maxKeptSessions * schedule.Workers)
	defer func() { _ = open.Wait() }() // its only error is ctx's
	for played := schedule.Duration; ctx.Err() == nil; played = 0 {
		schedule.Duration = played + roundDuration
		sessions := slices.DeleteFunc(replay.Generate(workload, schedule), func(s replay.Session) bool { return s.Start < played })
		began := time.Now()
		for _, session := range sessions {
			due := time.Duration(float64(session.Start-played) / d.speed)
			if wait.Sleep(ctx, due-time.Since(began)) != nil {
				return
			}
			session.Start = 0
			open.TryGo(func() error { return send(session) })
		}
		schedule.Seed++
	}
}

// sendTimestampedPrompts puts the time near the start of a long system prompt, so
// that nothing after it is ever found in a cache.
func (d demo) sendTimestampedPrompts(ctx context.Context, url string) {
	const questionTokens = 40
	random := rand.New(rand.NewPCG(uint64(d.seed), 0))
	words := func(tokens int) string {
		return string(replay.Segment{ID: random.Uint64(), Tokens: tokens}.AppendText(nil))
	}
	handbook := words(timestampedPromptTokens)
	interval := time.Duration(float64(time.Second) / (timestampedRequestsPerSecond * float64(d.workers) * d.speed))
	var open errgroup.Group
	open.SetLimit(maxTimestampedRequests)
	for wait.Sleep(ctx, interval) == nil {
		system := "You answer our customers. The time is " + time.Now().UTC().Format(time.RFC3339Nano) + ". Follow this handbook:" + handbook
		body := fmt.Appendf(nil, `{"max_tokens":100,"messages":[{"role":"system","content":%q},{"role":"user","content":%q}]}`,
			system, words(questionTokens))
		driver, turn := newDriver(url, d.speed), replay.Turn{}
		driver.Client, driver.Bodies = timestampedClient, map[uint64]replay.Body{turn.Input.ID: {Path: replay.ChatPath, JSON: body}}
		open.TryGo(func() error { return play(ctx, driver, replay.Session{Turns: []replay.Turn{turn}}) })
	}
	_ = open.Wait() // its only error is ctx's
}

func play(ctx context.Context, driver replay.Driver, session replay.Session) error {
	_, err := driver.Run(ctx, []replay.Session{session})
	return err
}

package demo

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/lab/lexicon"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/worker"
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
		driver := d.driver(url)
		driver.Client = traffic.client
		play := func(session replay.Session) error {
			_, err := driver.Run(ctx, []replay.Session{session})
			return err
		}
		clients.Go(func() { d.continueSchedule(ctx, traffic.workload, d.schedule(traffic.sessionsPerSecond), play) })
	}
	clients.Go(func() { d.sendTimestampedPrompts(ctx, url) })
	clients.Wait()
}

// continueSchedule continues a schedule from where it ended, so that its documents are
// already cached. Each later round has new ones.
func (d demo) continueSchedule(ctx context.Context, workload replay.Workload, schedule replay.Schedule, play func(replay.Session) error) {
	var open errgroup.Group
	open.SetLimit(maxKeptSessions * schedule.Workers)
	defer func() { _ = open.Wait() }() // its only error is ctx's
	for played := schedule.Duration; ctx.Err() == nil; played = 0 {
		schedule.Duration = played + roundDuration
		sessions := slices.DeleteFunc(replay.Generate(workload, schedule), func(s replay.Session) bool { return s.Start < played })
		slices.SortStableFunc(sessions, func(a, b replay.Session) int { return cmp.Compare(a.Start, b.Start) })
		began := time.Now()
		for _, session := range sessions {
			due := time.Duration(float64(session.Start-played) / d.speed)
			if wait.Sleep(ctx, due-time.Since(began)) != nil {
				return
			}
			session.Start = 0
			open.TryGo(func() error { return play(session) })
		}
		schedule.Seed++
	}
}

// sendTimestampedPrompts puts the time near the start of a long system prompt, so
// that nothing after it is ever found in a cache.
func (d demo) sendTimestampedPrompts(ctx context.Context, url string) {
	const questionTokens = 40
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: maxTimestampedRequests}, Timeout: requestTimeout}
	defer client.CloseIdleConnections()
	random := rand.New(rand.NewPCG(uint64(d.seed), 0))
	handbook := randomWords(random, timestampedPromptTokens)
	ticker := time.NewTicker(time.Duration(float64(time.Second) / (timestampedRequestsPerSecond * float64(d.workers) * d.speed)))
	defer ticker.Stop()
	var open errgroup.Group
	open.SetLimit(maxTimestampedRequests)
	for {
		select {
		case <-ctx.Done():
			_ = open.Wait() // failures are the dashboard's to show
			return
		case now := <-ticker.C:
			system := "You answer our customers. The time is " + now.UTC().Format(time.RFC3339Nano) + ". Follow this handbook:" + handbook
			body := fmt.Sprintf(`{"model":%q,"stream":true,"max_tokens":100,"messages":[{"role":"system","content":%q},{"role":"user","content":%q}]}`,
				worker.DefaultModelName, system, randomWords(random, questionTokens))
			open.TryGo(func() error { return postAndDiscard(ctx, client, url+replay.ChatPath, body) })
		}
	}
}

func postAndDiscard(ctx context.Context, client *http.Client, url, body string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("X-Client-Id", timestampedClient)
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return err
}

// randomWords are one token each.
func randomWords(random *rand.Rand, count int) string {
	var text strings.Builder
	for range count {
		text.WriteString(" " + lexicon.Words[random.IntN(len(lexicon.Words))])
	}
	return text.String()
}

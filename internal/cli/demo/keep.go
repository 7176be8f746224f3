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

	"github.com/warmpath/warmpath/internal/lab/lexicon"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/worker"
)

const (
	// Traffic is made and played in rounds of this much simulated time, which bounds its memory.
	demoRound = 2 * time.Hour
	// A machine that cannot keep up skips sessions, or their backlog would slow it further.
	// This is for each worker and kind of traffic, and over twice what is usually open.
	maxKeptSessions = 12

	carelessClient            = "support-bot"
	carelessRequestsPerSecond = 0.1 // for each worker, in simulated time
	carelessPromptTokens      = 6000
	maxCarelessRequests       = 32
)

// keepBusy sends traffic until ctx ends. A request that fails shows on the dashboard.
func (d demo) keepBusy(ctx context.Context, url string) {
	var clients sync.WaitGroup
	for _, traffic := range demoTraffic {
		driver := d.driver(url)
		driver.Client = traffic.client
		clients.Go(func() { playOn(ctx, driver, traffic.workload, d.schedule(traffic.sessionsPerSecond)) })
	}
	clients.Go(func() { d.sendCarelessPrompts(ctx, url) })
	clients.Wait()
}

// playOn takes up a schedule where it ended, so that the caches are warm with
// its documents. Each later round has new ones.
func playOn(ctx context.Context, driver replay.Driver, workload replay.Workload, schedule replay.Schedule) {
	var open errgroup.Group
	open.SetLimit(maxKeptSessions * schedule.Workers)
	defer func() { _ = open.Wait() }() // its only error is ctx's
	for played := schedule.Duration; ctx.Err() == nil; played = 0 {
		schedule.Duration = played + demoRound
		sessions := slices.DeleteFunc(replay.Generate(workload, schedule), func(s replay.Session) bool { return s.Start < played })
		slices.SortStableFunc(sessions, func(a, b replay.Session) int { return cmp.Compare(a.Start, b.Start) })
		began := time.Now()
		for _, session := range sessions {
			select {
			case <-ctx.Done():
				return
			case <-time.After(time.Duration(float64(session.Start-played)/driver.Speed) - time.Since(began)):
			}
			session.Start = 0
			open.TryGo(func() error {
				_, err := driver.Run(ctx, []replay.Session{session})
				return err
			})
		}
		schedule.Seed++
	}
}

// sendCarelessPrompts puts the time near the start of a long system prompt, so
// that nothing after it is ever found in a cache.
func (d demo) sendCarelessPrompts(ctx context.Context, url string) {
	const questionTokens = 40
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: maxCarelessRequests}, Timeout: demoRequestTimeout}
	defer client.CloseIdleConnections()
	random := rand.New(rand.NewPCG(uint64(d.seed), 0))
	handbook := randomWords(random, carelessPromptTokens)
	ticker := time.NewTicker(time.Duration(float64(time.Second) / (carelessRequestsPerSecond * float64(d.workers) * d.speed)))
	defer ticker.Stop()
	var open errgroup.Group
	open.SetLimit(maxCarelessRequests)
	for {
		select {
		case <-ctx.Done():
			_ = open.Wait() // failures are the dashboard's to show
			return
		case now := <-ticker.C:
			system := "You answer our customers. The time is " + now.UTC().Format(time.RFC3339Nano) + ". Follow this handbook:" + handbook
			body := fmt.Sprintf(`{"model":%q,"stream":true,"max_tokens":100,"messages":[{"role":"system","content":%q},{"role":"user","content":%q}]}`,
				worker.DefaultModelName, system, randomWords(random, questionTokens))
			open.TryGo(func() error { return postCarelessly(ctx, client, url+replay.ChatPath, body) })
		}
	}
}

func postCarelessly(ctx context.Context, client *http.Client, url, body string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("X-Client-Id", carelessClient)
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

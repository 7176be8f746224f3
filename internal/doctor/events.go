package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/cachefeed"
	"github.com/warmpath/warmpath/internal/engine"
)

const (
	// A new subscription takes effect a moment after its connection, and
	// nothing says when. So a prompt that shows no event is followed by others.
	eventTrials = 3
	// A worker publishes after each prefill, so the event is out before the reply.
	eventTimeout = 2 * time.Second
	// An event belongs to a trial prompt if it has this many consecutive ids of it.
	sampleLength = 16
)

func (w *worker) fixEvents() string { return "start the worker with " + w.engine.Names().EventsFlag }

func (w *worker) checkEvents(ctx context.Context) Result {
	source, err := w.engine.EventSource(w.client.URL, w.info)
	switch {
	case w.info.Withheld != nil:
		return skipped("needs the worker's /server_info")
	case w.info.PairRole == "decode":
		return skipped("a decode worker is not chosen by its cache")
	case w.info.CacheDisabled:
		return skipped("the worker's prefix cache is off")
	case w.engine.Names().EventsFlag == "":
		return skipped("the router reads none from this kind of server, and will estimate its cache")
	case errors.Is(err, engine.ErrNoEvents):
		return skipped("none are published, so the router will estimate the cache; to have it told, %s", w.fixEvents())
	case err != nil:
		return failed(err.Error(), w.fixEvents())
	case source.Ranks != w.info.Ranks:
		return skipped("they are published for %d ranks, but --dp-size is %d, so the router will estimate the cache", source.Ranks, w.info.Ranks)
	}
	var result Result
	for rank := range source.Ranks {
		result = w.checkEventsOfRank(ctx, source, rank)
		if result.Status != Passed {
			return result
		}
	}
	if source.Ranks > 1 {
		result.Detail = fmt.Sprintf("on each of %d ranks, %s; the router needs --dp-aware to use them", source.Ranks, result.Detail)
	}
	if source.ReplayPort == 0 {
		result.Detail += "; with a replay_endpoint, a router that starts late or misses a batch could catch up"
	}
	return result
}

func (w *worker) checkEventsOfRank(ctx context.Context, source engine.EventSource, rank int) Result {
	address, replay := source.Addresses(rank)
	s := &subscription{notices: make(chan cachefeed.Notice)}
	subscribed, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() {
		options := cachefeed.SubscriberOptions{Address: address, ReplayAddress: replay, Topic: source.Topic}
		cachefeed.NewSubscriber(options, func(notice cachefeed.Notice) {
			select {
			case s.notices <- notice:
			case <-subscribed.Done():
			}
		}).Run(subscribed)
	})

	s.await(ctx, w.Timeout, func() bool { return s.caughtUp || s.lost != nil })
	switch {
	case s.caughtUp || s.lost != nil:
	case s.connected:
		return failedReplay(replay, fmt.Errorf("not over within %v", w.Timeout))
	default:
		s.lost = fmt.Errorf("%s is not ready within %v", address, w.Timeout)
	}
	why := w.whyNoTrial()
	for trial := 0; why == "" && trial < eventTrials && !s.decided(); trial++ {
		text := w.freshText()
		s.wanted = append(s.wanted, w.sampleIDs(ctx, text))
		switch _, err := w.generate(ctx, text, rank); {
		case engine.StatusOf(err) == http.StatusNotFound:
			why = "the worker has no " + w.trialPath()
		case err != nil:
			return w.failedCall(err)
		default:
			s.await(ctx, min(eventTimeout, w.Timeout), s.decided)
		}
	}
	return s.result(address, replay, why, w.fixEvents())
}

// sampleIDs returns some ids from inside the text, or nil if the worker does not give them.
func (w *worker) sampleIDs(ctx context.Context, text string) []uint32 {
	ids, err := w.tokenIDs(ctx, w.openAIBody(fmt.Sprintf(`"prompt":%q`, text)))
	if err != nil {
		return nil
	}
	ids = ids[len(ids)/4:]
	return ids[:min(len(ids), sampleLength)]
}

// A subscription is what has come from a publisher so far. It looks for trial prompts in the events.
type subscription struct {
	notices                              chan cachefeed.Notice
	connected, caughtUp, anyBatch, found bool
	lost, unreadable, replayFault        error
	// wanted has a sample of each prompt so far, since an event may be late. An empty sample matches any store.
	wanted [][]uint32
	// latest has the last ids stored, since a page may have only one.
	latest []uint32
}

func (s *subscription) decided() bool { return s.found || s.lost != nil || s.unreadable != nil }

func (s *subscription) result(address, replay, whyNoTrial, fixEvents string) Result {
	switch {
	case s.lost != nil:
		return failed(fmt.Sprintf("announced, but out of reach: %v", s.lost), "open that port to this machine, and "+fixEvents)
	case s.unreadable != nil:
		return failed(fmt.Sprintf("a batch from %s cannot be read: %v", address, s.unreadable),
			"use a newer warmpath, or start the router with --disable-cache-events")
	case whyNoTrial == "" && !s.anyBatch:
		return failed(fmt.Sprintf("%s accepts a subscriber, but sent nothing for %d new prompts", address, eventTrials),
			"give each worker on a host its own ports in --kv-events-config; if this one has, its kind of cache sends no events, so leave the flag out")
	case whyNoTrial == "" && !s.found:
		return failed(fmt.Sprintf("the events at %s do not show this worker's prompts", address),
			"give each worker on a host its own ports in --kv-events-config, and map them to the same numbers")
	case s.replayFault != nil:
		return failedReplay(replay, s.replayFault)
	case whyNoTrial != "":
		return passed("the publisher accepts a subscriber; no prompt was tried, since %s", whyNoTrial)
	}
	return passed("a new prompt shows in the cache events")
}

func failedReplay(address string, cause error) Result {
	return failed(fmt.Sprintf("missed events cannot be asked for at %s: %v", address, cause),
		`open that port to this machine, and give --kv-events-config a replay_endpoint of "tcp://*:PORT"`)
}

func (s *subscription) apply(notice cachefeed.Notice) {
	switch notice.Kind {
	case cachefeed.Connected:
		s.connected = true
	case cachefeed.CaughtUp:
		s.caughtUp = true
	case cachefeed.Disconnected:
		s.lost = notice.Err
	case cachefeed.ReplayFailed:
		s.replayFault = notice.Err
	case cachefeed.Corrupt:
		s.unreadable = notice.Err
	case cachefeed.Received:
		if len(s.wanted) > 0 {
			s.search(notice.Batch.Events)
		}
	default:
	}
}

func (s *subscription) search(events []cachefeed.Event) {
	s.anyBatch = true
	for _, event := range events {
		for _, id := range event.Tokens {
			s.latest = append(s.latest, id)
			s.latest = s.latest[max(0, len(s.latest)-sampleLength):]
			s.found = s.found || slices.ContainsFunc(s.wanted, s.justStored)
		}
	}
}

func (s *subscription) justStored(ids []uint32) bool {
	return slices.Equal(s.latest[max(0, len(s.latest)-len(ids)):], ids)
}

// await applies notices until done, or until the time is up.
func (s *subscription) await(ctx context.Context, timeout time.Duration, done func() bool) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for !done() {
		select {
		case notice := <-s.notices:
			s.apply(notice)
		case <-ctx.Done():
			return
		}
	}
}

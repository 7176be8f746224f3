package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/cachefeed"
	"github.com/warmpath/warmpath/internal/engine"
)

const (
	// A new subscription takes effect a moment after its connection, and
	// nothing says when. So a prompt that shows no event is followed by others.
	eventTrials = 3
	// A worker publishes after each prefill, so the event is out before the reply.
	eventPatience = 2 * time.Second
	// An event is taken for the trial prompt's if it has this many ids from its midst.
	soughtIDs = 16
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
	case errors.Is(err, engine.ErrNoEvents):
		return skipped("none are published, so the router will estimate the cache; to have it told, %s", w.fixEvents())
	case err != nil:
		return failed(err.Error(), w.fixEvents())
	case source.Ranks != w.info.Ranks:
		return skipped("they are published for %d ranks, but --dp-size is %d, so the router will estimate the cache", source.Ranks, w.info.Ranks)
	}
	var result Result
	for rank := range source.Ranks {
		result = w.checkRanksEvents(ctx, source, rank)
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

func (w *worker) checkRanksEvents(ctx context.Context, source engine.EventSource, rank int) Result {
	address, replay := source.Addresses(rank)
	l := &listener{changed: wait.NewSignal()}
	listening, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() {
		options := cachefeed.SubscriberOptions{Address: address, ReplayAddress: replay, Topic: source.Topic}
		cachefeed.NewSubscriber(options, l.hear).Run(listening)
	})

	heard := l.await(ctx, w.options.Timeout, func(h hearing) bool { return h.caughtUp || h.lost != nil })
	switch {
	case heard.caughtUp || heard.lost != nil:
	case heard.connected:
		return failedReplay(replay, fmt.Errorf("not over within %v", w.options.Timeout))
	default:
		heard.lost = fmt.Errorf("%s is not ready within %v", address, w.options.Timeout)
	}
	why := w.whyNoTrial()
	for trial := 0; why == "" && trial < eventTrials && !heard.decided(); trial++ {
		text := w.freshText()
		l.seek(w.idsFromMidst(ctx, text))
		if _, err := w.try(ctx, "/generate", engine.Native, w.generateBody(text, rank)); engine.StatusOf(err) == http.StatusNotFound {
			why = "the worker has no /generate"
		} else if err != nil {
			return w.failedCall(err)
		} else {
			heard = l.await(ctx, min(eventPatience, w.options.Timeout), hearing.decided)
		}
	}
	return heard.judge(address, replay, why, w.fixEvents())
}

// idsFromMidst is nil if the worker does not say what its ids are.
func (w *worker) idsFromMidst(ctx context.Context, text string) []uint32 {
	ctx, cancel := w.bounded(ctx)
	defer cancel()
	ids, err := w.engine.TokenIDs(ctx, w.client, w.openAIBody(fmt.Sprintf(`"prompt":%q`, text)))
	if err != nil {
		return nil
	}
	ids = ids[len(ids)/4:]
	return ids[:min(len(ids), soughtIDs)]
}

// hearing is what has come from a publisher so far.
type hearing struct {
	connected, caughtUp, anyBatch, found bool
	lost, unreadable, replayFault        error
}

func (h hearing) decided() bool { return h.found || h.lost != nil || h.unreadable != nil }

func (h hearing) judge(address, replay, whyNoTrial, fixEvents string) Result {
	switch {
	case h.lost != nil:
		return failed(fmt.Sprintf("announced, but out of reach: %v", h.lost), "open that port to this machine, and "+fixEvents)
	case h.unreadable != nil:
		return failed(fmt.Sprintf("a batch from %s cannot be read: %v", address, h.unreadable),
			"use a newer warmpath, or start the router with --disable-cache-events")
	case whyNoTrial == "" && !h.anyBatch:
		return failed(fmt.Sprintf("%s accepts a subscriber, but sent nothing for %d new prompts", address, eventTrials),
			"give each worker on a host its own ports in --kv-events-config; if this one has, its kind of cache sends no events, so leave the flag out")
	case whyNoTrial == "" && !h.found:
		return failed(fmt.Sprintf("the events at %s do not show this worker's prompts", address),
			"give each worker on a host its own ports in --kv-events-config, and map them to the same numbers")
	case h.replayFault != nil:
		return failedReplay(replay, h.replayFault)
	case whyNoTrial != "":
		return passed("the publisher accepts a subscriber; no prompt was tried, since %s", whyNoTrial)
	}
	return passed("a new prompt shows in the cache events")
}

func failedReplay(address string, cause error) Result {
	return failed(fmt.Sprintf("missed events cannot be asked for at %s: %v", address, cause),
		`open that port to this machine, and give --kv-events-config a replay_endpoint of "tcp://*:PORT"`)
}

// A listener looks for a prompt in the events that come.
type listener struct {
	changed wait.Signal

	mu sync.Mutex
	hearing
	// sought has some ids of each prompt so far, since an event may be late. With none, any store will do.
	sought [][]uint32
	// latest has the last ids stored, since a page may have only one.
	latest []uint32
}

func (l *listener) seek(ids []uint32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sought = append(l.sought, ids)
}

func (l *listener) hear(notice cachefeed.Notice) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch notice.Kind {
	case cachefeed.Connected:
		l.connected = true
	case cachefeed.CaughtUp:
		l.caughtUp = true
	case cachefeed.Disconnected:
		l.lost = notice.Err
	case cachefeed.ReplayFailed:
		l.replayFault = notice.Err
	case cachefeed.Corrupt:
		l.unreadable = notice.Err
	case cachefeed.Received:
		if len(l.sought) > 0 {
			l.search(notice.Batch.Events)
		}
	default:
	}
	l.changed.Send()
}

func (l *listener) search(events []cachefeed.Event) {
	l.anyBatch = true
	for _, event := range events {
		for _, id := range event.Tokens {
			l.latest = append(l.latest, id)
			l.latest = l.latest[max(0, len(l.latest)-soughtIDs):]
			l.found = l.found || slices.ContainsFunc(l.sought, l.justStored)
		}
	}
}

func (l *listener) justStored(ids []uint32) bool {
	return slices.Equal(l.latest[max(0, len(l.latest)-len(ids)):], ids)
}

// await returns what has been heard once that is enough, or the time is up.
func (l *listener) await(ctx context.Context, patience time.Duration, enough func(hearing) bool) hearing {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		l.mu.Lock()
		heard := l.hearing
		l.mu.Unlock()
		if enough(heard) || ctx.Err() != nil {
			return heard
		}
		select {
		case <-l.changed:
		case <-ctx.Done():
		}
	}
}

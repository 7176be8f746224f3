package fleet

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/warmpath/warmpath/internal/cachefeed"
	"github.com/warmpath/warmpath/internal/cachefeed/zmq"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/pool"
)

const (
	// Placement waits while blocks are confirmed, so they go in slices of this many.
	confirmBlocks = 512
	// After this many stores in a row whose parent was known, the prefixes in use are all known.
	settledStores = 1024
	// One corrupt batch is an accident. This many in a row are an encoding that we cannot read.
	unreadableBatches = 3

	tidyInterval     = time.Second
	lossWarnInterval = time.Minute

	reasonConnecting  = "connecting to its cache events"
	reasonUnverified  = "its cache events are connected again, but only the next batch can show whether any was missed"
	reasonNoTokenizer = "cache events hold token ids, and the router has no tokenizer for this model; name one with --tokenizer-path"
)

// A feed takes one rank's cache events to its worker in the pool.
type feed struct {
	pool   *pool.Pool
	worker *dispatch.Worker
	// reading changes with the worker's group.
	reading func() *reading
	logger  *slog.Logger
	// replay is the address at which missed batches are asked for, if there is one.
	replay  string
	prompts cachefeed.Prompts

	// mu is taken before the pool's lock.
	mu    sync.Mutex
	table *cachefeed.Table
	// complete says that the table has seen every event since the cache was empty.
	complete bool
	// keptBy and releaseIDs are nil unless prompts are being kept.
	keptBy     *reading
	releaseIDs func()

	connected, began, replayWorks bool
	corruptRun                    int
	// trouble is why the stream cannot be relied on, and paused what the worker was last told. Empty is none.
	trouble, paused string
	warnedOfLoss    time.Time
}

func (f *feed) run(ctx context.Context, plan eventPlan) {
	f.resetEvents(false)
	if plan.source.Port == 0 {
		f.pool.Do(func(d *dispatch.Dispatcher, _ time.Time) { d.PauseEvents(f.worker, plan.reason) })
		return
	}
	address, replay := plan.source.Addresses(f.worker.Rank)
	options := cachefeed.TableOptions{Prompts: &f.prompts}
	if plan.source.Dialect == engine.VLLMEvents {
		options.OpaqueHashes, options.LeastPageTokens = true, plan.source.PageTokens
	}
	f.replay, f.table = replay, cachefeed.NewTable(options)
	f.pool.Do(func(d *dispatch.Dispatcher, _ time.Time) { d.SetEventPageTokens(f.worker, plan.source.PageTokens) })
	f.trouble, f.paused = reasonConnecting, reasonConnecting

	var subscribed sync.WaitGroup
	subscribed.Go(func() {
		cachefeed.NewSubscriber(cachefeed.SubscriberOptions{Address: address, ReplayAddress: replay, Topic: plan.source.Topic}, f.hear).Run(ctx)
	})
	tick := time.NewTicker(tidyInterval)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			f.tidy()
		case <-ctx.Done():
			subscribed.Wait()
			f.keepPrompts(false)
			return
		}
	}
}

func (f *feed) tidy() {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	f.table.Expire(now)
	f.prompts.Expire(now)
	f.tell()
}

func (f *feed) hear(notice cachefeed.Notice) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch notice.Kind {
	case cachefeed.Connected:
		f.connected, f.replayWorks = true, f.replayWorks || !f.began && f.replay != ""
	case cachefeed.Disconnected:
		f.disconnect(notice.Err)
	case cachefeed.ReplayFailed:
		f.replayWorks = false
		f.logger.Warn("a worker does not replay its cache events, so a lost batch cannot be made good; let the router reach the port of replay_endpoint",
			"address", f.replay, "error", notice.Err)
	case cachefeed.CaughtUp:
		f.trouble = ""
		if f.began && !f.replayWorks {
			f.trouble = reasonUnverified
		}
	case cachefeed.Restarted:
		// The stream has started again, so its cache is empty. The watcher finds out whether it is a new process.
		f.noteFlushed()
		pool.ServerOf(f.worker).Watcher.Recheck()
		f.startOver(false)
	case cachefeed.Began:
		f.began = true
		f.startOver(notice.Whole)
	case cachefeed.Received:
		f.apply(notice)
	case cachefeed.Gap:
		f.count(record.EventCounts{Gaps: 1})
		if !notice.Filled {
			f.lose("some of a worker's cache events were missed; a replay_endpoint in its --kv-events-config, or more buffer_steps, would make them good",
				"batches", notice.Missed)
		}
	case cachefeed.Corrupt:
		f.count(record.EventCounts{Corrupt: 1})
		f.lose("a batch of a worker's cache events could not be read", "error", notice.Err)
		f.corruptRun++
		if f.corruptRun >= unreadableBatches {
			f.trouble = fmt.Sprintf("its cache events cannot be read (%v); use a newer router, or --disable-cache-events", notice.Err)
		}
	}
	f.tell()
}

func (f *feed) disconnect(cause error) {
	if f.connected {
		pool.ServerOf(f.worker).Watcher.Recheck()
	}
	f.connected, f.corruptRun = false, 0
	f.trouble = fmt.Sprintf(`%v; if the worker is up, open that port to the router, and give --kv-events-config an endpoint of "tcp://*:PORT"`, cause)
	if errors.Is(cause, zmq.ErrTooLarge) { // the port is open
		f.trouble = fmt.Sprintf("%v; if this goes on, check that the port is the worker's, or use --disable-cache-events", cause)
	}
}

func (f *feed) apply(notice cachefeed.Notice) {
	counts := record.EventCounts{Batches: 1}
	if notice.Replayed {
		counts.Replayed, f.replayWorks = 1, true
	} else {
		f.trouble = ""
	}
	f.corruptRun = 0
	changes := f.table.Apply(time.Now(), notice.Batch.Events)
	if changes.Cleared {
		// A flush in replayed history may be older than any estimate.
		if !notice.Replayed {
			f.noteFlushed()
		}
		f.resetEvents(true)
	}
	if changes.Overflowed {
		f.lose("a worker's cache events show more than the router keeps of one cache", "limit_bytes", cachefeed.MaxTableBytes)
	}
	for blocks := range slices.Chunk(changes.Blocks, confirmBlocks) {
		f.pool.Do(func(d *dispatch.Dispatcher, now time.Time) { d.Confirm(now, f.worker, blocks) })
	}
	f.count(counts)
}

func (f *feed) count(more record.EventCounts) {
	f.pool.Do(func(d *dispatch.Dispatcher, _ time.Time) { d.CountEvents(f.worker, more) })
}

// noteFlushed tells no other router, since each hears the same events.
func (f *feed) noteFlushed() {
	f.pool.Do(func(d *dispatch.Dispatcher, _ time.Time) { d.NoteFlushed(f.worker) })
}

func (f *feed) resetEvents(complete bool) {
	f.complete = complete
	f.pool.Do(func(d *dispatch.Dispatcher, _ time.Time) { d.ResetEvents(f.worker, complete) })
}

// lose starts over, since what was lost may have removed anything.
func (f *feed) lose(message string, details ...any) {
	if now := time.Now(); now.Sub(f.warnedOfLoss) >= lossWarnInterval {
		f.warnedOfLoss = now
		f.logger.Warn(message, append(details, "effect", "what it held before is estimated")...)
	}
	f.startOver(false)
}

func (f *feed) startOver(complete bool) {
	f.table.Reset()
	f.resetEvents(complete)
}

// tell passes on whether the events can be used now.
func (f *feed) tell() {
	reason := f.trouble
	if f.reading().encoding.State().Status == "bytes" {
		reason = reasonNoTokenizer
	}
	f.keepPrompts(f.connected && !f.complete && f.table.StoresSinceOrphan() < settledStores)
	if reason == f.paused {
		return
	}
	f.paused = reason
	f.pool.Do(func(d *dispatch.Dispatcher, _ time.Time) {
		if reason == "" {
			d.FollowEvents(f.worker)
		} else {
			d.PauseEvents(f.worker, reason)
		}
	})
}

// keepPrompts decides whether the table can look at this router's prompts, which costs each a copy of its ids.
func (f *feed) keepPrompts(keep bool) {
	switch r := f.reading(); {
	case keep && f.keptBy == r, !keep && f.keptBy == nil:
	case keep:
		if f.keptBy != nil {
			f.releaseIDs()
		}
		f.keptBy, f.releaseIDs = r, r.reader.KeepIDs()
		pool.ServerOf(f.worker).ListenToPrompts(f.worker, func(salt string, ids []uint32) { f.prompts.Add(time.Now(), salt, ids) })
	default:
		pool.ServerOf(f.worker).ListenToPrompts(f.worker, nil)
		f.releaseIDs()
		f.keptBy, f.releaseIDs = nil, nil
		f.prompts.Clear()
	}
}

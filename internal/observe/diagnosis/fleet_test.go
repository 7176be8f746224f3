package diagnosis

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/prompt/blockkey"
	"github.com/warmpath/warmpath/policies"
	"github.com/warmpath/warmpath/prefixindex"
)

var epoch = time.Unix(1_800_000_000, 0)

// A fleet plays a workload through the real scheduler and simulated engines, in virtual time.
type fleet struct {
	workload          replay.Workload
	sessionsPerSecond float64
	duration          time.Duration

	// inFlight, if set, holds that many one-turn sessions open from the start, as a load test does.
	inFlight int

	workers, poolTokens int
	policy              string
	stream              bool
	// tune changes a worker's engine.
	tune func(worker int, model *enginemodel.Model)
	// stamp returns tokens to put before a prompt.
	stamp func(now time.Duration) []uint32
	// forgetEvery gives the engines new caches that often, and tells nobody.
	forgetEvery time.Duration

	t         *testing.T
	analyzer  Analyzer
	scheduler *scheduler.Scheduler
	engines   []*enginemodel.Engine
	texts     map[replay.Segment][]uint32
	// due is sorted, the latest first.
	due []*turn
	// held wait for a place among inFlight.
	held []*turn
	now  time.Duration
}

type turn struct {
	session *replay.Session
	index   int
	due     time.Duration
	// said is the prompt and the answer, without the stamp.
	said   []uint32
	lease  *scheduler.Lease
	record record.Request
}

func workerName(worker int) string { return fmt.Sprint("w", worker) }

func (f *fleet) run(t *testing.T) Diagnosis {
	t.Helper()
	f.t, f.texts, f.workers = t, make(map[replay.Segment][]uint32), cmp.Or(f.workers, 4)
	policy, err := policies.New(cmp.Or(f.policy, policies.Default), policies.Options{})
	if err != nil {
		t.Fatal(err)
	}
	f.scheduler = scheduler.New(scheduler.Options{Policy: policy, Seed: 1})
	var workers []record.Worker
	for i := range f.workers {
		model := enginemodel.DefaultModel()
		model.PoolTokens = cmp.Or(f.poolTokens, model.PoolTokens)
		if f.tune != nil {
			f.tune(i, &model)
		}
		engine, err := enginemodel.New(model)
		if err != nil {
			t.Fatal(err)
		}
		f.engines = append(f.engines, engine)
		f.scheduler.Join(epoch, scheduler.WorkerID(i), model.PoolTokens)
		f.scheduler.SetName(scheduler.WorkerID(i), workerName(i))
		workers = append(workers, record.Worker{Model: "m", Status: record.WorkerHealthy, CapacityTokens: model.PoolTokens})
	}
	sessions := replay.Generate(f.workload, replay.Schedule{SessionsPerSecond: f.sessionsPerSecond, Duration: f.duration, Workers: f.workers, Seed: 1})
	for i := range slices.Backward(sessions) {
		f.due = append(f.due, &turn{session: &sessions[i], due: sessions[i].Start})
	}
	if f.inFlight > 0 {
		f.held, f.due = f.due[f.inFlight:], slices.Clone(f.due[:f.inFlight])
		for _, c := range f.due {
			c.due = 0
		}
	}
	for f.now < f.duration {
		f.step()
	}
	return f.analyzer.Diagnose(epoch.Add(f.now), workers)
}

func (f *fleet) step() {
	f.now = f.duration
	if len(f.due) > 0 {
		f.now = min(f.now, f.due[len(f.due)-1].due)
	}
	for _, engine := range f.engines {
		if at, busy := engine.Next(); busy {
			f.now = min(f.now, at)
		}
	}
	for _, engine := range f.engines {
		for _, event := range engine.Advance(f.now, nil) {
			if c := event.Request.Tag.(*turn); event.Kind == enginemodel.Finished {
				f.finish(c, event.Request)
			} else if f.stream {
				f.scheduler.FirstToken(epoch.Add(f.now), c.lease)
				c.record.TimeToFirstToken = f.now - c.due
			}
		}
	}
	if last := len(f.due) - 1; last >= 0 && f.due[last].due <= f.now {
		c := f.due[last]
		f.due = f.due[:last]
		f.send(c)
	}
}

// text draws from a small vocabulary, so that short runs of tokens do come up again.
func (f *fleet) text(segment replay.Segment) []uint32 {
	if f.texts[segment] == nil {
		random, ids := rand.NewPCG(segment.ID, 1), make([]uint32, segment.Tokens)
		for i := range ids {
			ids[i] = uint32(random.Uint64() % 256)
		}
		f.texts[segment] = ids
	}
	return f.texts[segment]
}

func (f *fleet) send(c *turn) {
	if c.index == 0 || c.session.Standalone {
		c.said = nil
		for _, segment := range c.session.Prefix {
			c.said = append(c.said, f.text(segment)...)
		}
	}
	asked := c.session.Turns[c.index]
	ids := slices.Concat(c.said, f.text(asked.Input))
	answer := f.text(replay.Segment{ID: ^asked.Input.ID, Tokens: asked.OutputTokens})
	c.said = slices.Concat(ids, answer)
	if f.stamp != nil {
		ids = slices.Concat(f.stamp(f.now), ids)
	}
	now, hashed := epoch.Add(f.now), prefixindex.FromTokens(nil, ids)
	sketch := &record.Sketch{Bytes: 4 * len(ids), Tokens: len(ids), Digest: record.NewDigest(blockkey.Bytes(ids), false)}
	for end := prefixindex.BlockTokens; end <= len(ids); end += prefixindex.BlockTokens {
		sketch.Keys = append(sketch.Keys, hashed.PrefixKey(end))
	}
	c.lease = f.scheduler.Place(now, scheduler.Request{Prompt: hashed, Stream: f.stream, QuotesAnswer: c.index > 0 && !c.session.Standalone})
	c.record = record.Request{
		Arrived: now, Model: "m", Client: "app", Status: http.StatusOK, Attempts: []record.Attempt{{Worker: workerName(int(c.lease.Worker))}},
		PromptTokens: len(ids), MatchedTokens: c.lease.MatchedTokens, LongestMatch: c.lease.LongestMatch, Sketch: sketch,
	}
	c.record.Candidates, c.record.Eligible, c.record.LeftOut = f.scheduler.Explain(func(scheduler.WorkerID) record.Exclusion { return record.ExcludedDown })
	request := &enginemodel.Request{Prompt: ids, Output: answer, Tag: c}
	if f.forgetEvery > 0 {
		request.Partition = fmt.Sprint(int(f.now / f.forgetEvery))
	}
	if err := f.engines[c.lease.Worker].Submit(request); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fleet) finish(c *turn, done *enginemodel.Request) {
	usage := record.Usage{PromptTokens: len(done.Prompt), OutputTokens: done.Generated(), CachedTokens: done.CachedTokens(), CacheReported: true}
	f.scheduler.Finish(epoch.Add(f.now), c.lease, scheduler.Outcome{
		OutputTokens: usage.OutputTokens, PromptTokens: usage.PromptTokens, CachedTokens: usage.CachedTokens, Reported: true,
	})
	c.record.Usage, c.record.Duration = usage, f.now-c.due
	f.analyzer.Observe(&c.record)
	if got := f.analyzer.find(1, func(*request) bool { return true })[0].miss.causes; got.FirstSeen+got.avoidable() != int64(usage.PromptTokens-usage.CachedTokens) {
		f.t.Fatalf("the causes %+v do not add up, for %+v", got, usage)
	}
	if len(f.held) > 0 {
		f.held[0].due = f.now
		f.due, f.held = append(f.due, f.held[0]), f.held[1:]
	}
	c.index++
	if c.index < len(c.session.Turns) {
		c.due = f.now + c.session.Turns[c.index].Pause
		at, _ := slices.BinarySearchFunc(f.due, c.due, func(other *turn, due time.Duration) int { return cmp.Compare(due, other.due) })
		f.due = slices.Insert(f.due, at, c)
	}
}

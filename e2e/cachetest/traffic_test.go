package cachetest

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/prompt"
)

// A writer makes texts that share no prefix, and that compress well.
type writer struct {
	*rand.Rand
	texts uint32
}

func newWriter(seed uint64) *writer { return &writer{Rand: rand.New(rand.NewPCG(seed, 1))} }

func (w *writer) text(tokens int) []uint32 {
	w.texts++
	text := make([]uint32, tokens)
	for i := range text {
		text[i] = 1 + uint32(i%7)
		if i%16 == 0 {
			text[i] = 100 + w.texts + uint32(i)<<12
		}
	}
	return text
}

// A traffic makes an endless series of calls.
type traffic func(*writer) func() *call

// questions are about documents that are picked at random.
func questions(documents, documentTokens, questionTokens int) traffic {
	return func(w *writer) func() *call {
		texts := make([][]uint32, documents)
		for i := range texts {
			texts[i] = w.text(documentTokens)
		}
		return func() *call {
			return &call{Prompt: slices.Concat(texts[w.IntN(documents)], w.text(questionTokens)), Answer: w.text(1)}
		}
	}
}

// chats share a system prompt, take turns at random, and begin again after six. Unless their
// answers are kept, the next turn quotes other tokens, as when a template drops the reasoning.
func chats(count int, answersKept bool) traffic {
	return func(w *writer) func() *call {
		system, histories, turns := w.text(500), make([][]uint32, count), make([]int, count)
		return func() *call {
			i := w.IntN(count)
			if turns[i]%6 == 0 {
				histories[i] = system
			}
			c := &call{Prompt: slices.Concat(histories[i], w.text(150+w.IntN(150))), Answer: w.text(200), quotes: turns[i]%6 > 0}
			quoted := c.Answer
			if !answersKept {
				quoted = w.text(100)
			}
			histories[i], turns[i] = slices.Concat(c.Prompt, quoted), turns[i]+1
			return c
		}
	}
}

func mixed(kinds ...traffic) traffic {
	return func(w *writer) func() *call {
		var sources []func() *call
		for _, kind := range kinds {
			sources = append(sources, kind(w))
		}
		return func() *call { return sources[w.IntN(len(sources))]() }
	}
}

// A router sends one request a second.
type router struct {
	*scheduler.Scheduler
	now time.Time
}

func newRouter(c config, workers int) *router {
	r := &router{Scheduler: scheduler.New(scheduler.Options{Seed: 1}), now: time.Unix(1e9, 0)}
	for id := range scheduler.WorkerID(workers) {
		r.Join(r.now, id, c.Pool)
		r.SetPageTokens(id, c.Page)
		if c.Unit > 0 {
			r.SetPageTokens(id, c.Unit)
		}
	}
	return r
}

func (r *router) place(c *call) *scheduler.Lease {
	r.now = r.now.Add(time.Second)
	request := scheduler.Request{Prompt: index.FromTokens(prompt.SaltPartition(c.Salt), c.Prompt), QuotesAnswer: c.quotes, Visibility: record.Visible}
	return r.Place(r.now, request)
}

// finish gives the scheduler nothing to correct itself by, unless the hit is reported.
func (r *router) finish(lease *scheduler.Lease, c *call, cached int, reported bool) {
	// No time passes. The router would learn a pace from it, and another with reports than without.
	r.Finish(r.now, lease, scheduler.Outcome{OutputTokens: len(c.Answer), PromptTokens: len(c.Prompt), CachedTokens: cached, Reported: reported})
}

package cachetest

import (
	"slices"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/cachefeed"
	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/index"
)

// A follower is a router that hears one worker's events.
type follower struct {
	*router
	t       *testing.T
	ask     func(order) reply
	prompts cachefeed.Prompts
	table   *cachefeed.Table
}

func newFollower(t *testing.T, c config) *follower {
	f := &follower{router: newRouter(c, 1), t: t, ask: recorded(t, c.engine)}
	options := cachefeed.TableOptions{Prompts: &f.prompts}
	if c.engine == "vllm" {
		options.OpaqueHashes, options.LeastPageTokens = true, c.Page
	}
	f.table = cachefeed.NewTable(options)
	f.SetEventPageTokens(0, c.Page)
	f.ResetEvents(0, true)
	f.FollowEvents(0, true)
	f.hear(order{Config: &c})
	return f
}

func (f *follower) hear(o order) reply {
	o.Events = true
	r := f.ask(o)
	batch, err := cachefeed.Decode(r.Events)
	check(f.t, err)
	f.Confirm(f.now, 0, f.table.Apply(f.now, batch.Events).Blocks)
	return r
}

// serve returns the router's prediction, and what the worker held.
func (f *follower) serve(c *call) (predicted, held int) {
	lease := f.place(c)
	f.prompts.Add(f.now, c.Salt, c.Prompt)
	r := f.hear(order{Call: c})
	f.finish(lease, c, r.Cached, true)
	return lease.MatchedTokens, r.Held
}

// match predicts, and sends nothing.
func (f *follower) match(c *call) int {
	lease := f.place(c)
	f.Finish(f.now, lease, scheduler.Outcome{Result: scheduler.Refused})
	return lease.MatchedTokens
}

func TestEvents(t *testing.T) {
	for name, c := range map[string]config{
		"sglang":                  {engine: "sglang", Page: 16},
		"sglang eagle":            {engine: "sglang", Page: 16, Layers: "eagle"},
		"sglang context parallel": {engine: "sglang", Page: 512},
		"sglang states":           {engine: "sglang", Page: 64, Layers: "states", SecondPool: 12},
		"sglang states on host":   {engine: "sglang", Page: 64, Layers: "states", SecondPool: 200, Host: true},
		"vllm":                    {engine: "vllm", Page: 16},
		"vllm byte hashes":        {engine: "vllm", Page: 128, ByteHashes: true},
		"vllm window":             {engine: "vllm", Page: 32, Layers: "window"},
		"vllm states":             {engine: "vllm", Page: 256, Layers: "states", Unit: 16},
	} {
		t.Run(name, func(t *testing.T) {
			c.Pool = 10_240
			f, w := newFollower(t, c), newWriter(1)
			// The questions end on a block's edge, which EAGLE does not store.
			next := mixed(questions(6, 1100, 180), chats(4, true))(w)
			var sent []*call
			for i := range 60 {
				call := next()
				if i%5 == 0 && !call.quotes {
					call.Salt = "tenant"
				}
				sent = append(sent, call)
				if predicted, held := f.serve(call); max(predicted-held, held-predicted) > max(index.BlockTokens, c.Page) {
					t.Errorf("request %d: %d tokens were predicted, and %d held", i, predicted, held)
				}
				if !f.Indexing(0).FromEvents {
					t.Fatalf("the events were given up at request %d", i)
				}
			}
			f.hear(order{EvictAll: true})
			f.now = f.now.Add(10 * time.Second)
			for i, call := range sent {
				if predicted := f.match(call); predicted > 0 {
					t.Errorf("%d tokens of request %d are predicted in an empty cache", predicted, i)
				}
			}
		})
	}
}

func TestVLLMsExtraKeysKeepPromptsApart(t *testing.T) {
	f, w := newFollower(t, config{engine: "vllm", Pool: 8192, Page: 16}), newWriter(1)
	for _, test := range []struct {
		name          string
		stored        call
		plain, salted int
	}{
		{"nothing", call{}, 256, 0},
		{"a salt", call{Salt: "s"}, 0, 256},
		{"an adapter that is named like the salt", call{Adapter: "s"}, 0, 0},
		{"an adapter and a salt", call{Adapter: "sql", Salt: "s"}, 0, 0},
		{"an image", call{ImageAt: 140}, 128, 0},
		{"an image and a salt", call{ImageAt: 70, Salt: "s"}, 0, 64},
		{"an image in the first page, and a salt", call{ImageAt: 1, Salt: "s"}, 0, 0},
	} {
		test.stored.Prompt, test.stored.Answer = w.text(260), w.text(1)
		f.hear(order{Call: &test.stored})
		plain, salted := f.match(&call{Prompt: test.stored.Prompt}), f.match(&call{Prompt: test.stored.Prompt, Salt: "s"})
		if plain != test.plain || salted != test.salted {
			t.Errorf("stored with %s: the bare prompt matches %d and the salted %d; want %d and %d", test.name, plain, salted, test.plain, test.salted)
		}
	}
}

// The system prompt was stored before the router began, and is never stored again.
func TestARouterThatJoinsVLLMLateFollowsItsEvents(t *testing.T) {
	f, w := newFollower(t, config{engine: "vllm", Pool: 8192, Page: 32}), newWriter(1)
	f.ResetEvents(0, false)
	next := chats(8, true)(w)
	f.ask(order{Call: &call{Prompt: slices.Concat(next().Prompt[:500], w.text(100)), Answer: w.text(1)}})
	var last *call
	for i := range 50 {
		last = next()
		if predicted, held := f.serve(last); i > 0 && max(predicted-held, held-predicted) > index.BlockTokens || !f.Indexing(0).FromEvents {
			t.Fatalf("request %d: %d tokens were predicted, and %d held; %+v", i, predicted, held, f.Indexing(0))
		}
	}
	f.hear(order{EvictAll: true})
	f.now = f.now.Add(10 * time.Second)
	if predicted := f.match(last); predicted > 0 {
		t.Errorf("%d tokens are predicted in an empty cache", predicted)
	}
}

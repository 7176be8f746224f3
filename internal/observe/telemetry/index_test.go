package telemetry_test

import (
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/observe/record"
)

func TestPredictionsAreComparedWithReports(t *testing.T) {
	r := newRig(t)
	for _, test := range []struct {
		ours, matched int
		change        func(*record.Request)
	}{
		{1000, 928, func(*record.Request) {}},
		{1000, 929, func(*record.Request) {}},
		{1000, 100, func(*record.Request) {}},
		// An estimate of the prompt's length scales the match with it.
		{2000, 1600, func(*record.Request) {}},
		{1000, 0, func(r *record.Request) { r.Batch = true }},
		{1000, 0, func(r *record.Request) { r.Usage.CacheReported = false }},
		{1000, 0, func(r *record.Request) { r.Usage.CacheBypassed = true }},
		{0, 0, func(*record.Request) {}},
	} {
		request := served("a") // 800 of 1,000 tokens were cached
		request.PromptTokens, request.MatchedTokens = test.ours, test.matched
		test.change(request)
		r.Observe(request)
	}
	r.expect(`
		predictions_total{worker="a"} 4
		accurate_predictions_total{worker="a"} 2
		overpredicted_tokens_total{worker="a"} 257
		underpredicted_tokens_total{worker="a"} 700`)
}

func TestTheIndexAndTheLinkAreReadAtTheScrape(t *testing.T) {
	r := newRig(t)
	if text := r.scrape(); strings.Contains(text, "nats_") || strings.Contains(text, "_engine_") {
		t.Error("a router without NATS or a reading of counters has series for them")
	}
	r.snapshot.Workers[0].Index = record.Index{FromEvents: true, Expiries: 2, Events: record.EventCounts{Batches: 30, Replayed: 4, Gaps: 5, Corrupt: 6}}
	r.snapshot.Workers[1].Index.RendersOtherwise, r.snapshot.Workers[1].OthersOpen = "the tokenizer differs", 7
	r.snapshot.Replicas = &record.Replicas{Connected: true, Peers: 3, Sent: 10, Received: 11, Dropped: 12, Rejected: 13, IndexesFetched: 8}
	r.ObserveEngineTokens("b", 900, 400)
	r.expect(`
		index_from_events{worker="a"} 1
		index_from_events{worker="b"} 0
		index_expiries_total{worker="a"} 2
		cache_event_batches_total{worker="a"} 30
		cache_event_replayed_batches_total{worker="a"} 4
		cache_event_gaps_total{worker="a"} 5
		cache_event_corrupt_batches_total{worker="a"} 6
		worker_token_ids_differ{worker="a"} 0
		worker_token_ids_differ{worker="b"} 1
		worker_other_requests{worker="b"} 7
		engine_prompt_tokens_total{worker="b"} 900
		engine_cached_tokens_total{worker="b"} 400
		nats_connected 1
		replica_peers 3
		replica_messages_total{result="sent"} 10
		replica_messages_total{result="received"} 11
		replica_messages_total{result="dropped"} 12
		replica_messages_total{result="rejected"} 13
		replica_indexes_fetched_total 8`)
}

package doctor_test

import (
	"testing"

	"github.com/warmpath/warmpath/internal/doctor"
	"github.com/warmpath/warmpath/internal/engine/auto"
	"github.com/warmpath/warmpath/internal/lab/workertest"
)

func newMixedRig(t *testing.T) *rig {
	r := newRig(t)
	r.options.FindEngine, r.options.ChatTemplate = auto.Options{}.Find, r.template
	return r
}

func TestVLLMIsAdvisedInItsOwnFlags(t *testing.T) {
	r := newMixedRig(t)
	for _, options := range []workertest.Options{{Ranks: 2}, {NoCacheReport: true}, {CapacityTokens: 1 << 16}} {
		r.add(options).PoseAsVLLM()
	}
	r.add(workertest.Options{})
	report := r.run()
	for at, failures := range []want{nil, {"cache_report": "--enable-prompt-tokens-details"}, {"limits": "--max-model-len"}, {"rendering": "one engine"}} {
		requireFailures(t, report.Workers[at], failures)
	}
	requireResult(t, report.Workers[0], "info", doctor.Passed, "vLLM 0.36.0, a cache of 2097152 tokens")
	requireResult(t, report.Workers[0], "cache_hit", doctor.Passed, "each of 2 ranks")
	requireResult(t, report.Workers[0], "events", doctor.Skipped, "enable_kv_cache_events")
	requireResult(t, report.Workers[1], "cache_hit", doctor.Skipped, "do not tell")
}

func TestAServerOfNeitherKindIsToldWhatTheRouterWillDoWithout(t *testing.T) {
	r := newMixedRig(t)
	r.add(workertest.Options{}).PoseAsOther("library")
	report := r.run().Workers[0]
	requireFailures(t, report, nil)
	requireResult(t, report, "info", doctor.Skipped, "--worker-cache-tokens")
	requireResult(t, report, "token_ids", doctor.Skipped, "--tokenizer-path")
	requireResult(t, report, "cache_hit", doctor.Passed, "")

	r.options.TokenizerPath = r.tokenizer
	requireResult(t, r.run().Workers[0], "token_ids", doctor.Passed, "by count only")
}

package enginemodel

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func spelledOut(runs []Run) (ids []uint32) {
	for _, run := range runs {
		for i := range run.Tokens {
			ids = append(ids, uint32(run.First)+uint32(i))
		}
	}
	return ids
}

func TestRunsBehaveLikeTheirTokens(t *testing.T) {
	// So few tokens that one text is often cut into runs in different ways.
	runs := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Run {
		return Run{First: rapid.Uint64Range(0, 3).Draw(t, "first"), Tokens: rapid.IntRange(0, 4).Draw(t, "tokens")}
	}), 0, 4)
	history := func(e *Engine, now time.Duration) (lines []string) {
		for _, event := range e.Advance(now, nil) {
			lines = append(lines, describe(event.Kind, event.At, event.Request.Tag.(int), event.Request.CachedTokens()))
		}
		return lines
	}
	rapid.Check(t, func(t *rapid.T) {
		model := drawModel(t)
		byRun, _ := New(model)
		byToken, _ := New(model)
		var now time.Duration
		var last []Run
		for id := range 30 {
			prompt, output := runs.Draw(t, "prompt"), runs.Draw(t, "output")
			if rapid.Bool().Draw(t, "quotes") {
				prompt = slices.Concat(last[:rapid.IntRange(0, len(last)).Draw(t, "quoted")], prompt)
			}
			last = slices.Concat(prompt, output)
			gotErr := byRun.Submit(&Request{PromptRuns: prompt, OutputRuns: output, Tag: id})
			wantErr := byToken.Submit(&Request{Prompt: spelledOut(prompt), Output: spelledOut(output), Tag: id})
			now += time.Duration(rapid.IntRange(0, 1000).Draw(t, "nanos"))
			got, want := history(byRun, now), history(byToken, now)
			if (gotErr == nil) != (wantErr == nil) || !slices.Equal(got, want) || byRun.Load() != byToken.Load() {
				t.Fatalf("runs gave %v, %q, %+v; tokens gave %v, %q, %+v", gotErr, got, byRun.Load(), wantErr, want, byToken.Load())
			}
		}
	})
}

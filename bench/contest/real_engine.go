package contest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/report"
)

// checkEngine gives one real worker and the engine model the same token ids, a
// request at a time. The model is told to produce the worker's answers.
func (s *realSuite) checkEngine(ctx context.Context, workload realWorkload) error {
	if err := flush(ctx, sglangFlush, s.urls[0]); err != nil {
		return err
	}
	limited, err := newModelledCache(s.info.PoolTokens)
	if err != nil {
		return err
	}
	endless, err := newModelledCache(1 << 30)
	if err != nil {
		return err
	}
	var measured []replay.Result
	histories, exact := map[int][]uint32{}, 0
	// Half as much again as the pool holds, so that it must evict.
	for _, step := range workload.steps(3 * s.info.PoolTokens / 2) {
		if histories[step.chat] == nil {
			histories[step.chat] = tokenIDs(step.system)
		}
		prompt := slices.Concat(histories[step.chat], tokenIDs(step.user...))
		output, cached, err := generate(ctx, s.urls[0], prompt)
		if err != nil {
			return err
		}
		histories[step.chat] = slices.Concat(prompt, output)
		if err := errors.Join(limited.serve(prompt, output), endless.serve(prompt, output)); err != nil {
			return err
		}
		if cached == limited.results[len(measured)].CachedTokens {
			exact++
		}
		measured = append(measured, replay.Result{PromptTokens: len(prompt), CachedTokens: cached, CacheReported: true})
	}

	cachedTokens := func(results []replay.Result) int { return replay.Summarize(results).CachedTokens }
	if cachedTokens(measured) >= cachedTokens(endless.results) {
		return errors.New("eviction cost the worker no hit, so the check would prove nothing; use another --max-total-tokens")
	}
	s.note("Engine model on "+workload.name, fmt.Sprintf("%d cached tokens against SGLang's %d, and %d with no eviction; %d of %d requests agree exactly.",
		cachedTokens(limited.results), cachedTokens(measured), cachedTokens(endless.results), exact, len(measured)))
	return s.add(cachedTokensOf(measured, realEngineName, workload.name, report.Real, 1),
		cachedTokensOf(limited.results, simulatedEngineName, workload.name, report.Simulated, 1))
}

// tokenIDs keeps to a range of ordinary tokens that every vocabulary has.
func tokenIDs(segments ...replay.Segment) (ids []uint32) {
	for _, segment := range segments {
		random := rand.New(rand.NewPCG(segment.ID, 0))
		for range segment.Tokens {
			ids = append(ids, 1000+random.Uint32N(20_000))
		}
	}
	return ids
}

func generate(ctx context.Context, url string, prompt []uint32) (output []uint32, cachedTokens int, err error) {
	var reply struct {
		Output []uint32 `json:"output_ids"`
		Meta   struct {
			Cached int `json:"cached_tokens"`
		} `json:"meta_info"`
	}
	err = post(ctx, url+"/generate", map[string]any{
		"input_ids": prompt, "sampling_params": map[string]any{"max_new_tokens": answerTokens, "ignore_eos": true, "temperature": 0},
	}, &reply)
	if err == nil && len(reply.Output) != answerTokens {
		err = fmt.Errorf("an answer has %d output_ids, not %d", len(reply.Output), answerTokens)
	}
	return reply.Output, reply.Meta.Cached, err
}

// modelledCache is an engine that serves one request at a time.
type modelledCache struct {
	engine  *enginemodel.Engine
	results []replay.Result
}

func newModelledCache(poolTokens int) (*modelledCache, error) {
	model := enginemodel.DefaultModel()
	model.PoolTokens = poolTokens
	engine, err := enginemodel.New(model)
	return &modelledCache{engine: engine}, err
}

func (m *modelledCache) serve(prompt, output []uint32) error {
	request := &enginemodel.Request{Prompt: prompt, Output: output}
	if err := m.engine.Submit(request); err != nil {
		return err
	}
	m.engine.Advance(time.Duration(len(m.results)+1)*time.Hour, nil)
	m.results = append(m.results, replay.Result{PromptTokens: len(prompt), CachedTokens: request.CachedTokens(), CacheReported: true})
	return nil
}

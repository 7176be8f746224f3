// Package calibrate fits the engine model to a worker, by timing
// a fixed set of requests, and keeps the model in a file. The worker must be
// otherwise idle.
package calibrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

// MinPromptTokens is the least Options.PromptTokens that leaves a range to fit.
const MinPromptTokens = 4 * shortPromptTokens

const (
	shortPromptTokens = 32
	// templateTokens is room for what a chat template adds.
	templateTokens = 128
)

// Options sizes the experiment. The worker's own limits may make it smaller.
type Options struct {
	// PromptTokens is the longest prompt.
	PromptTokens int
	// Batch is the most requests at once.
	Batch int
	// OutputTokens is the length of the answers that time decoding.
	OutputTokens int
	// Rounds is how often each point is measured. The median counts.
	Rounds int
}

// DefaultOptions takes about a minute on a GPU.
func DefaultOptions() Options {
	return Options{PromptTokens: 16_384, Batch: 64, OutputTokens: 64, Rounds: 3}
}

// Plan is the requests that a calibration sends.
type Plan struct {
	limits enginemodel.Model
	rounds int
	// The first of each kind is also sent once beforehand, to warm the worker up.
	prefill, decode []batch
}

type batch struct{ requests, promptTokens, outputTokens int }

// NewPlan spreads the points so that each cost has some in which it matters.
func NewPlan(worker Worker, options Options) (*Plan, error) {
	// Half the pool is left alone, so that nothing waits for memory.
	room := worker.Model.PoolTokens / 2
	extra := options.OutputTokens + templateTokens
	longest := min(options.PromptTokens, room-extra, cmp.Or(worker.ContextTokens, room)-extra)
	if longest < MinPromptTokens {
		return nil, fmt.Errorf("the worker's pool or context has no room for a prompt of %d tokens and an answer of %d", MinPromptTokens, options.OutputTokens)
	}
	p := &Plan{limits: worker.Model, rounds: options.Rounds}
	for _, sixteenths := range []int{0, 1, 2, 4, 8, 12, 16} {
		tokens, chunk := longest*sixteenths/16, worker.Model.ChunkTokens
		if tokens >= chunk && tokens%chunk < chunk/8 { // A short last chunk would pay the floor.
			tokens -= tokens%chunk + templateTokens
		}
		p.prefill = append(p.prefill, batch{1, max(shortPromptTokens, tokens), 1})
	}
	for _, b := range []batch{
		{1, 0, 0}, {1, longest, 0}, {4, longest / 2, 0}, {4, longest, 0},
		{options.Batch / 4, 0, 0}, {options.Batch / 2, 0, 0}, {options.Batch, 0, 0}, {options.Batch, 2 * longest / options.Batch, 0},
	} {
		b.promptTokens, b.outputTokens = min(max(shortPromptTokens, b.promptTokens), longest), options.OutputTokens
		b.requests = max(1, min(b.requests, options.Batch, worker.Model.MaxRunning, worker.Model.MaxQueued, room/(b.promptTokens+extra)))
		if !slices.Contains(p.decode, b) {
			p.decode = append(p.decode, b)
		}
	}
	p.prefill = slices.Compact(p.prefill)
	return p, nil
}

// Size counts the requests that Run sends, and their prompt tokens.
func (p *Plan) Size() (requests, promptTokens int) {
	for _, b := range slices.Concat(p.warmUp(), slices.Repeat(slices.Concat(p.prefill, p.decode), p.rounds)) {
		requests += b.requests
		promptTokens += b.requests * b.promptTokens
	}
	return requests, promptTokens
}

func (p *Plan) warmUp() []batch { return []batch{p.prefill[0], p.decode[0]} }

// Fit is a fitted model, and the measurements behind it.
type Fit struct {
	Model enginemodel.Model
	// Overhead is the part of a first token's time that does not grow with the
	// prompt, such as the network's. The model has no term for it.
	Overhead time.Duration
	// Prefill holds times to first token, and Decode times of one step.
	Prefill, Decode []Point
}

// Player sends sessions and waits for their results, as replay.Driver's Run does.
type Player func(context.Context, []replay.Session) ([]replay.Result, error)

// Run measures every point and fits the model. It stops at the first request that fails.
func (p *Plan) Run(ctx context.Context, play Player) (*Fit, error) {
	for _, b := range p.warmUp() {
		if _, err := b.measure(ctx, play); err != nil {
			return nil, err
		}
	}
	batches := slices.Concat(p.prefill, p.decode)
	samples := make([][]Point, len(batches))
	// A passing disturbance then spoils one sample of several points, not all of one.
	for range p.rounds {
		for i, b := range batches {
			point, err := b.measure(ctx, play)
			if err != nil {
				return nil, err
			}
			samples[i] = append(samples[i], point)
		}
	}
	points := make([]Point, len(batches))
	for i, rounds := range samples {
		slices.SortFunc(rounds, func(a, b Point) int { return cmp.Compare(a.Measured, b.Measured) })
		points[i] = rounds[(len(rounds)-1)/2]
	}

	f := &Fit{Model: p.limits, Prefill: points[:len(p.prefill)], Decode: points[len(p.prefill):]}
	prefill, floor := fitWithFloor(f.Prefill)
	decode := fit(f.Decode)
	f.Overhead, f.Model.PrefillFloorNanos = time.Duration(prefill[0]), rounded(floor, maxNanos)
	f.Model.PrefillTokenNanos, f.Model.PrefillContextNanos = rounded(prefill[1], maxNanos), rounded(prefill[2], maxContextNanos)
	f.Model.DecodeStepNanos, f.Model.DecodeRequestNanos = rounded(decode[0], maxNanos), rounded(decode[1], maxNanos)
	f.Model.DecodeContextNanos = rounded(decode[2], maxContextNanos)
	return f, nil
}

// fitWithFloor tries leaving each number of the shortest prompts to a floor, and keeps the best fit.
func fitWithFloor(points []Point) (costs [terms]float64, floorNanos float64) {
	least := math.Inf(1)
	for onFloor := range max(1, len(points)-terms) {
		tried := slices.Clone(points)
		fitted := fit(tried[onFloor:])
		for i := range onFloor {
			tried[i].Fitted = points[0].Measured
		}
		// Leaving points out always fits the rest a little better.
		if mean, _ := Errors(tried); mean < least/2 {
			least, costs = mean, fitted
			copy(points, tried)
			if onFloor > 0 {
				floorNanos = max(0, float64(points[0].Measured)-costs[0])
			}
		}
	}
	return costs, floorNanos
}

// measure times the first token of a batch that asks for no more, and otherwise
// a decode step.
func (b batch) measure(ctx context.Context, play Player) (Point, error) {
	sessions := make([]replay.Session, b.requests)
	for i := range sessions {
		// New words each time, so that no cache holds them.
		sessions[i].Turns = []replay.Turn{{Input: replay.Segment{ID: rand.Uint64(), Tokens: b.promptTokens}, OutputTokens: b.outputTokens}}
	}
	results, err := play(ctx, sessions)
	if err != nil {
		return Point{}, err
	}
	var promptTokens int
	for _, result := range results {
		switch {
		case result.Err != nil:
			return Point{}, fmt.Errorf("a prompt of %d tokens failed: %w", b.promptTokens, result.Err)
		case result.PromptTokens <= 0:
			return Point{}, errors.New("the worker's streams report no usage, so its times cannot be set against tokens")
		case result.OutputTokens != b.outputTokens:
			return Point{}, fmt.Errorf("an answer had %d tokens, not %d; the worker must honour max_tokens and ignore_eos", result.OutputTokens, b.outputTokens)
		}
		promptTokens += result.PromptTokens
	}

	// Prefill stalls decoding, so the whole batch decodes together from its last first token on.
	last := slices.MaxFunc(results, func(a, b replay.Result) int { return cmp.Compare(a.FirstToken, b.FirstToken) })
	point := Point{Requests: b.requests, PromptTokens: promptTokens / b.requests}
	if b.outputTokens == 1 {
		cached, all := float64(last.CachedTokens), float64(last.PromptTokens)
		point.Measured, point.factors = last.FirstToken-last.Lag, [terms]float64{1, all - cached, (all*(all-1) - cached*(cached-1)) / 2}
	} else {
		point.Measured = last.PerToken()
		point.factors = [terms]float64{1, float64(b.requests), float64(promptTokens) + float64(b.requests*b.outputTokens)/2}
	}
	point.Measured = max(1, point.Measured)
	return point, nil
}

// rounded keeps four digits, which is more than a measurement repeats.
func rounded(nanos, most float64) float64 { return min(replay.Significant(nanos, 4), most) }

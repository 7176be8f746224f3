package calibrate

import (
	"bytes"
	"context"
	"errors"
	"math"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/simulate"
	"github.com/warmpath/warmpath/internal/lab/worker"
)

func simulated(model enginemodel.Model) Player {
	return func(ctx context.Context, sessions []replay.Session) ([]replay.Result, error) {
		return simulate.Run(ctx, sessions, simulate.Fleet{Workers: 1, Model: model, Stream: true})
	}
}

func costs(m enginemodel.Model) []float64 {
	return []float64{m.PrefillTokenNanos, m.PrefillContextNanos, m.DecodeStepNanos, m.DecodeRequestNanos, m.DecodeContextNanos}
}

func closeCosts(got, want enginemodel.Model, tolerance float64) bool {
	for i, cost := range costs(want) {
		if math.Abs(costs(got)[i]-cost) > tolerance*cost+0.01 {
			return false
		}
	}
	return true
}

func TestTheFitRecoversAnEnginesCosts(t *testing.T) {
	small, linear := enginemodel.DefaultModel(), enginemodel.DefaultModel()
	small.PoolTokens, small.MaxRunning, small.ChunkTokens = 4096, 6, 512
	linear.PrefillContextNanos, linear.DecodeContextNanos = 0, 0
	for name, model := range map[string]enginemodel.Model{"the default": enginemodel.DefaultModel(), "tight limits": small, "no cost of context": linear} {
		plan, err := NewPlan(Worker{Model: model}, DefaultOptions())
		if err != nil {
			t.Fatal(err)
		}
		sent := 0
		fit, err := plan.Run(t.Context(), func(ctx context.Context, sessions []replay.Session) ([]replay.Result, error) {
			sent += len(sessions)
			return simulated(model)(ctx, sessions)
		})
		if err != nil {
			t.Fatal(err)
		}
		if _, worst := Errors(append(fit.Prefill, fit.Decode...)); !closeCosts(fit.Model, model, 0.01) || worst > 0.001 || fit.Model.PrefillFloorNanos != model.PrefillFloorNanos {
			t.Errorf("%s: fitted %+v, off by %v; want %+v", name, fit.Model, worst, model)
		}
		if promised, _ := plan.Size(); sent != promised {
			t.Errorf("%s: sent %d requests, and promised %d", name, sent, promised)
		}
	}
}

// The worker is slow, so that every cost is large beside a busy machine's delays.
func TestTheFitRecoversASimulatedWorkersCostsOverHTTP(t *testing.T) {
	model := enginemodel.Model{
		PoolTokens: 9000, ChunkTokens: 700, MaxRunning: 50, MaxQueued: 60,
		PrefillTokenNanos: 500e3, PrefillContextNanos: 2000, DecodeStepNanos: 30e6, DecodeRequestNanos: 10e6, DecodeContextNanos: 50e3,
	}
	driver := serveWorker(t, model, 1)
	described, err := Describe(t.Context(), driver)
	if m := described.Model; err != nil || m.PoolTokens != 9000 || m.ChunkTokens != 700 || m.MaxRunning != 50 || m.MaxQueued != 60 {
		t.Fatalf("Describe = %+v, %v", described, err)
	}
	plan, err := NewPlan(described, Options{PromptTokens: 400, Batch: 4, OutputTokens: 5, Rounds: 1})
	if err != nil {
		t.Fatal(err)
	}
	// Each try gives a delay half the weight that it had before.
	var fit *Fit
	for _, speed := range []float64{2, 1, 0.5, 0.25} {
		driver = serveWorker(t, model, speed)
		fit, err = plan.Run(t.Context(), driver.Run)
		if err != nil {
			t.Fatal(err)
		}
		if closeCosts(fit.Model, model, 0.3) {
			return
		}
	}
	t.Errorf("fitted %+v, want %+v", fit.Model, model)
}

func serveWorker(t *testing.T, model enginemodel.Model, speed float64) replay.Driver {
	vocabulary, err := worker.BuiltinVocabulary()
	if err != nil {
		t.Fatal(err)
	}
	w, err := worker.New(worker.Options{Vocabulary: vocabulary, Model: model, Speed: speed})
	if err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	served := make(chan error)
	go func() { served <- w.Serve(t.Context(), listener) }()
	t.Cleanup(func() {
		if err := errors.Join(<-served, vocabulary.Close()); err != nil {
			t.Error(err)
		}
	})
	return replay.Driver{URL: "http://" + listener.Addr().String(), Speed: speed}
}

func TestNoCostIsNegative(t *testing.T) {
	points := []Point{
		{Measured: 12 * time.Millisecond, factors: [terms]float64{1, 1, 100}},
		{Measured: 11 * time.Millisecond, factors: [terms]float64{1, 8, 800}},
		{Measured: 10 * time.Millisecond, factors: [terms]float64{1, 16, 1600}},
	}
	if got := fit(points); got[0] < 10e6 || got[0] > 12e6 || got[1] != 0 || got[2] != 0 {
		t.Errorf("times that fall with load gave the costs %v, want a constant", got)
	}
}

func TestAWorkerThatCannotBeTimedIsRefused(t *testing.T) {
	plan, err := NewPlan(Worker{Model: enginemodel.DefaultModel()}, DefaultOptions())
	if err != nil {
		t.Fatal(err)
	}
	for want, result := range map[string]replay.Result{
		"failed: no":      {Err: errors.New("no")},
		"report no usage": {},
		"ignore_eos":      {PromptTokens: 40, OutputTokens: 1},
	} {
		_, err := plan.Run(t.Context(), func(context.Context, []replay.Session) ([]replay.Result, error) { return []replay.Result{result}, nil })
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := NewPlan(Worker{Model: enginemodel.DefaultModel(), ContextTokens: 200}, DefaultOptions()); err == nil {
		t.Error("a context of 200 tokens gave a plan")
	}
}

func TestModelFile(t *testing.T) {
	var file bytes.Buffer
	if err := WriteModel(&file, enginemodel.DefaultModel(), "m"); err != nil {
		t.Fatal(err)
	}
	if got, err := parseModel(file.Bytes()); err != nil || got != enginemodel.DefaultModel() {
		t.Errorf("read back %+v, %v", got, err)
	}
	for _, test := range []struct{ old, new, want string }{
		{`"version": 1`, `"version": 2`, "newer warmpath"},
		{`engine-model`, `results`, "not an engine model"},
		{`"decode_step_ns"`, `"decode_step_ms"`, "decode_step_ns is missing"},
		{`12000000`, `null`, "decode_step_ns is missing"},
		{`307000`, `-1`, "pool_tokens is missing or out of range"},
		{`307000`, `"307000"`, "pool_tokens cannot be a JSON string"},
		{`}`, ``, "not JSON"},
	} {
		if _, err := parseModel([]byte(strings.Replace(file.String(), test.old, test.new, 1))); err == nil || !strings.Contains(" "+err.Error(), " "+test.want) {
			t.Errorf("with %s for %s: got %v, want %q", test.new, test.old, err, test.want)
		}
	}
}

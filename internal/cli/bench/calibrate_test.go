package bench

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/cli/clitest"
	"github.com/warmpath/warmpath/internal/cli/demo"
	"github.com/warmpath/warmpath/internal/lab/calibrate"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/worker"
)

func TestAPoorFitWritesNoModel(t *testing.T) {
	points := func(fitted time.Duration) []calibrate.Point {
		return []calibrate.Point{{Measured: 100, Fitted: fitted}}
	}
	path := filepath.Join(t.TempDir(), "engine.json")
	good := &calibrate.Fit{Model: enginemodel.DefaultModel(), Prefill: points(114), Decode: points(86)}
	var out strings.Builder
	if err := saveFit(good, "m", path, &out, &out); err != nil {
		t.Fatal(err)
	}
	for _, poor := range []*calibrate.Fit{{Prefill: points(116), Decode: points(100)}, {Prefill: points(100), Decode: points(84)}} {
		out.Reset()
		if err := saveFit(poor, "m", path, &out, &out); err == nil || !strings.Contains(err.Error(), "no model was written") || strings.Contains(out.String(), "µs") {
			t.Errorf("got %v, after\n%s", err, &out)
		}
	}
	if model, err := calibrate.ReadModel(path); err != nil || model != good.Model {
		t.Errorf("the good model became %+v, %v", model, err)
	}
}

// At this speed the machine's noise decides how good the fit is.
func TestCalibrateWritesAModelOnlyIfItSucceeds(t *testing.T) {
	vocabulary, err := worker.BuiltinVocabulary()
	if err != nil {
		t.Fatal(err)
	}
	fleet := new(demo.Fleet)
	defer func() { _ = errors.Join(fleet.Stop(), vocabulary.Close()) }()
	if err := fleet.Start(t.Context(), 1, worker.Options{Vocabulary: vocabulary, Speed: 20}, slog.New(slog.DiscardHandler)); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "engine.json")
	var out strings.Builder
	code := clitest.Run(t.Context(), Run, []string{
		"calibrate", "--url", fleet.Options.WorkerURLs[0], "--speed", "20", "--prompt-tokens", "512", "--batch", "4", "--rounds", "1", "--output", path,
	}, nil, &out, &out)
	_, err = os.Stat(path)
	want := map[bool]string{true: "Pool: 307000 tokens", false: "no model was written"}[code == 0]
	if (err == nil) != (code == 0) || !strings.Contains(out.String(), want) || !strings.Contains(out.String(), "Decode step: the fit is off by") {
		t.Errorf("exit status %d, the file gives %v, after\n%s", code, err, &out)
	}
}

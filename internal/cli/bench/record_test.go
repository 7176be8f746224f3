package bench

import (
	"errors"
	"io"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/cli/clitest"
	"github.com/warmpath/warmpath/internal/cli/demo"
	"github.com/warmpath/warmpath/internal/lab/calibrate"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/report"
	"github.com/warmpath/warmpath/internal/lab/worker"
	"github.com/warmpath/warmpath/router"
)

// The original, the simulation and the replay all run on one worker that has room
// for everything and serves one request at a time, so their hit rates depend
// on the prompts alone.
func TestARecordingHasTheHitRateOfItsTraffic(t *testing.T) {
	const speed = 500
	vocabulary, err := worker.BuiltinVocabulary()
	if err != nil {
		t.Fatal(err)
	}
	defer vocabulary.Close()
	model, modelPath := enginemodel.DefaultModel(), filepath.Join(t.TempDir(), "engine.json")
	model.MaxRunning = 1
	if err := writeOutput("output", modelPath, nil, func(out io.Writer) error { return calibrate.WriteModel(out, model, "") }); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"chat", "docqa"} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "day.jsonl")
			fleet := &demo.Fleet{Options: router.Options{RecordTrace: path}}
			t.Cleanup(func() {
				if err := fleet.Stop(); err != nil {
					t.Error(err)
				}
			})
			if err := fleet.Start(t.Context(), 1, worker.Options{Vocabulary: vocabulary, Model: model, Speed: speed, StreamInterval: 1000}, slog.New(slog.DiscardHandler)); err != nil {
				t.Fatal(err)
			}
			workload, err := replay.Lookup(name)
			if err != nil {
				t.Fatal(err)
			}
			sessions := workload.Traffic(40)(0.2, 1, 1)
			results, err := replay.Driver{URL: fleet.URL, Speed: speed}.Run(t.Context(), sessions)
			if err := errors.Join(err, fleet.Router.Shutdown(t.Context())); err != nil {
				t.Fatal(err)
			}
			want := report.Measure(results, report.Setup{}).HitRate

			for _, command := range [][]string{
				{"simulate", "--workers", "1", "--engine-model", modelPath, "--rate", "0.2"},
				{"replay", "--url", fleet.Options.WorkerURLs[0], "--speed", "500", "--rate", "0.2"},
			} {
				saved := filepath.Join(t.TempDir(), "results.json")
				var output strings.Builder
				if code := clitest.Run(t.Context(), Run, append(command, "--trace", path, "--json", saved), nil, &output, &output); code != 0 {
					t.Fatal(output.String())
				}
				file, err := report.Read(saved)
				if err != nil {
					t.Fatal(err)
				}
				got := file.Runs[0]
				t.Logf("%s: hit rate %v, recorded %v", command[0], got.HitRate, want)
				if got.Requests != len(results) || got.Failed > 0 || !(math.Abs(float64(got.HitRate-want)) < 0.015) {
					t.Errorf("%s: %d requests, %d failed, hit rate %v; want %d at %v", command[0], got.Requests, got.Failed, got.HitRate, len(results), want)
				}
			}
			if recorded, err := os.ReadFile(path); err != nil || strings.Contains(string(recorded), " ") {
				t.Errorf("the file holds words, or cannot be read: %v", err)
			}
		})
	}
}

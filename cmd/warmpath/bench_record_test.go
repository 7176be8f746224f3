package main

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"math"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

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
			w, err := worker.New(worker.Options{Vocabulary: vocabulary, Model: model, Speed: speed, StreamInterval: 1000})
			if err != nil {
				t.Fatal(err)
			}
			path := filepath.Join(t.TempDir(), "day.jsonl")
			fleet := startRecordingFleet(t, w, path)
			workload, err := replay.Lookup(name)
			if err != nil {
				t.Fatal(err)
			}
			sessions := workload.Traffic(40)(0.2, 1, 1)
			results, err := replay.Driver{URL: fleet.url, Speed: speed}.Run(t.Context(), sessions)
			if err = errors.Join(err, fleet.router.Shutdown(t.Context())); err != nil {
				t.Fatal(err)
			}
			want := report.Measure(results, report.Setup{}).HitRate

			for _, command := range [][]string{
				{"simulate", "--workers", "1", "--engine-model", modelPath, "--rate", "0.2"},
				{"replay", "--url", fleet.workerURLs[0], "--speed", "500", "--rate", "0.2"},
			} {
				saved := filepath.Join(t.TempDir(), "results.json")
				var output strings.Builder
				if code := run(t.Context(), append(append([]string{"bench"}, command...), "--trace", path, "--json", saved), nil, &output, &output); code != 0 {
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

func startRecordingFleet(t *testing.T, w *worker.Worker, path string) *demoFleet {
	listen := func() (net.Listener, string) {
		listener, url, err := listenOnLoopback()
		if err != nil {
			t.Fatal(err)
		}
		return listener, url
	}
	workerListener, workerURL := listen()
	api, url := listen()
	r, err := router.New(router.Options{WorkerURLs: []string{workerURL}, RecordTrace: path, ShutdownDelay: -1, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	ctx, stopWorkers := context.WithCancel(t.Context())
	fleet := &demoFleet{url: url, workerURLs: []string{workerURL}, router: r, stopWorkers: stopWorkers}
	fleet.serving.Go(func() error { return w.Serve(ctx, workerListener) })
	fleet.serving.Go(func() error { return r.Serve(api, nil) })
	t.Cleanup(func() {
		if err := fleet.stop(); err != nil {
			t.Error(err)
		}
	})
	if err := fleet.awaitReady(ctx); err != nil {
		t.Fatal(err)
	}
	return fleet
}

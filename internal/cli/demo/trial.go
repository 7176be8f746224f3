package demo

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warmpath/warmpath/internal/cli/command"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/worker"
)

const requestTimeout = 2 * time.Minute

// A trial is one side of a comparison, with a router and workers of its own.
type trial struct {
	Fleet
	name string
	// clients is the number of sessions at once. Zero starts each at its own time.
	clients int
	results []replay.Result
}

// compare starts the trials and plays the sessions on all at once, so that whatever
// else the machine does falls on each alike. Call stop even if it fails.
func compare(ctx context.Context, trials []*trial, workers int, options worker.Options, sessions []replay.Session, stderr io.Writer) error {
	progress := command.NewProgress(stderr, replay.CountRequests(sessions)*len(trials))
	logger := slog.New(slog.NewTextHandler(progress, &slog.HandlerOptions{Level: slog.LevelWarn}))
	for _, t := range trials {
		if err := t.Start(ctx, workers, options, logger); err != nil {
			return err
		}
	}
	progress.Begin()
	defer progress.End()
	var playing errgroup.Group
	for _, t := range trials {
		driver := newDriver(t.URL, options.Speed)
		driver.Clients, driver.OnResult = t.clients, func(replay.Result) { progress.Step() }
		playing.Go(func() (err error) {
			t.results, err = driver.Run(ctx, sessions)
			return err
		})
	}
	return playing.Wait()
}

func stop(trials []*trial) (err error) {
	for _, t := range trials {
		err = errors.Join(err, t.Stop())
	}
	return err
}

func newDriver(url string, speed float64) replay.Driver {
	return replay.Driver{URL: url, Model: worker.DefaultModelName, Speed: speed, Timeout: requestTimeout}
}

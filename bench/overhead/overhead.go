// Package overhead measures what a router itself costs: CPU per request and per
// stream event, and memory per open stream. Each router is a process of its own
// in front of the same mock workers. In every round they take turns on the same bodies.
package overhead

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/cli/flags"
)

const defaultTokenizer = ".cache/tokenizers/qwen3"

// settings are shared by this package's two suites.
type settings struct {
	rounds    int
	only      harness.Pattern
	tokenizer string
}

func (s *settings) Declare(fs *flags.Set) {
	s.rounds, s.tokenizer = 7, defaultTokenizer
	fs.Int(&s.rounds, "rounds", "Rounds of each measure; the median is reported").Min(1)
	s.only.Declare(fs, "only", "Run only the measures whose names match")
	fs.String(&s.tokenizer, "tokenizer", "The tokenizer that the mock workers name").Placeholder("DIR")
}

// findTokenizer downloads the default one if it is missing.
func (s *settings) findTokenizer(ctx context.Context) (string, error) {
	_, err := os.Stat(s.tokenizer)
	if err != nil && s.tokenizer == defaultTokenizer {
		err = harness.Execute(ctx, "conformance/setup")
	}
	if err != nil {
		return "", fmt.Errorf("--tokenizer: %w", err)
	}
	return filepath.Abs(s.tokenizer)
}

type suite struct {
	harness.Header
	Routers []string
	Rows    []row
	settings
}

// A row has one measure's samples, by router and then by round.
type row struct {
	Measure, Unit string
	Samples       [][]float64
}

// New returns the suite that compares routers, each with its default policy.
func New() harness.Suite {
	return &suite{Header: harness.Measured, Routers: []string{harness.Warmpath.Name, harness.SGLangRouter.Name, harness.Nginx.Name}}
}

func (s *suite) Declare(fs *flags.Set) {
	s.settings.Declare(fs)
	fs.Strings(&s.Routers, "routers", "The first is compared with the others. NAME=PATH is another warmpath binary").
		Placeholder("NAME[=PATH]").Check(func(text string) error {
		_, err := parseRouter(text)
		return err
	})
}

func parseRouter(text string) (*harness.Router, error) {
	if name, path, named := strings.Cut(text, "="); named {
		return harness.Binary(name, path), nil
	}
	for _, r := range []*harness.Router{harness.Warmpath, harness.SGLangRouter, harness.Nginx} {
		if r.Name == text {
			return r, nil
		}
	}
	return nil, fmt.Errorf("unknown router %q; give warmpath, sglang_router, nginx or NAME=PATH", text)
}

func (s *suite) Measure(ctx context.Context, _ *harness.File) error {
	routers := make([]*harness.Router, len(s.Routers))
	for i, text := range s.Routers {
		routers[i], _ = parseRouter(text) // the flag has checked it
		s.Routers[i] = routers[i].Name
	}
	tokenizer, err := s.findTokenizer(ctx)
	if err := errors.Join(err, harness.Install(routers...)); err != nil {
		return err
	}
	for _, m := range slices.Concat(requestMeasures, streamMeasures) {
		if s.only.Matches(m.name) {
			r, err := m.run(ctx, routers, s.rounds, tokenizer)
			if err != nil {
				return err
			}
			s.Rows = append(s.Rows, r)
		}
	}
	if len(s.Rows) == 0 {
		return errors.New("--only matches no measure")
	}
	return nil
}

func (s *suite) Print(page *harness.Page) {
	columns := harness.Cells("Measure", s.Routers, func(name string) string { return name })
	for _, name := range s.Routers[1:] {
		columns = append(columns, "÷ "+name+" (range)")
	}
	page.Table(columns...)
	for _, r := range s.Rows {
		cells := harness.Cells(r.Measure, r.Samples, func(samples []float64) string { return fmt.Sprintf("%.1f %s", harness.Median(samples), r.Unit) })
		for other := range r.Samples[1:] {
			cells = append(cells, r.ratioTo(1+other))
		}
		page.Row(cells...)
	}
}

// ratioTo pairs the first router's samples with another's by round, which cancels slow changes in the machine's speed.
func (r *row) ratioTo(other int) string {
	ratios := slices.Clone(r.Samples[0])
	for round := range ratios {
		ratios[round] /= r.Samples[other][round]
	}
	return fmt.Sprintf("%.2f (%.2f–%.2f)", harness.Median(ratios), slices.Min(ratios), slices.Max(ratios))
}

// A measure is one row of the table.
type measure struct {
	name, unit string
	// workers is 8 if zero.
	workers int
	// fresh starts the routers anew for each round, as memory needs. It also frees
	// the sockets that they keep idle, of which a process may have only so many.
	fresh  bool
	sample sampler
}

type sampler func(context.Context, *trial) (float64, error)

// A trial is one router's turn in a round.
type trial struct {
	writer
	round   int
	router  *harness.Process
	client  *http.Client
	workers *mockWorkers
}

func (m measure) run(ctx context.Context, routers []*harness.Router, rounds int, tokenizer string) (row, error) {
	workers := &mockWorkers{count: cmp.Or(m.workers, 8), tokenizer: tokenizer}
	urls, stop, err := harness.ServeWorkers(ctx, slices.Repeat([]harness.Worker{workers}, workers.count))
	if err != nil {
		return row{}, err
	}
	defer stop()
	client := &http.Client{Timeout: 2 * time.Minute, Transport: &http.Transport{MaxIdleConnsPerHost: 8192, DisableCompression: true}}
	running := map[int]*harness.Process{}
	stopRouters := func() {
		for _, process := range running {
			process.Stop()
		}
		clear(running)
		client.CloseIdleConnections()
	}
	defer stopRouters()

	r := row{m.name, m.unit, make([][]float64, len(routers))}
	first := -1 // this round warms caches and connections
	if m.fresh {
		first, rounds = 0, min(rounds, 3)
	}
	for round := first; round < rounds; round++ {
		for i, router := range routers {
			if running[i] == nil {
				process, err := router.Start(ctx, urls)
				if err != nil {
					return r, err
				}
				running[i] = process
			}
			value, err := m.sample(ctx, &trial{newWriter(round), round, running[i], client, workers})
			if err != nil {
				return r, fmt.Errorf("%s: %w", m.name, running[i].Explain(err))
			}
			if round >= 0 {
				r.Samples[i] = append(r.Samples[i], value)
			}
			if m.fresh {
				stopRouters()
			}
		}
	}
	harness.Logf("measured %s", m.name)
	return r, nil
}

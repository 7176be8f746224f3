// Package overhead measures what a router itself costs: CPU per request and per
// stream event, and memory per open stream. Each router is a process of its own
// in front of the same mock workers. In every round they take turns on the same bodies.
package overhead

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/prompt/tokenizer"
)

const defaultTokenizer = ".cache/tokenizers/qwen3"

// settings are shared by this package's two suites.
type settings struct {
	rounds    int
	only      harness.Pattern
	tokenizer string
	model     model
}

func (s *settings) Declare(fs *flags.Set) {
	s.rounds, s.tokenizer = 7, defaultTokenizer
	fs.Int(&s.rounds, "rounds", "Rounds of each measure; the median is reported").Min(1)
	s.only.Declare(fs, "only", "Run only the measures whose names match")
	fs.String(&s.tokenizer, "tokenizer", "The tokenizer that the mock workers name").Placeholder("DIR")
}

// A model is the tokenizer's folder that the mocks name, and the encoder that counts their tokens, if any.
type model struct {
	tokenizer string
	encoder   *prompt.Encoder
}

// loadModel downloads the default tokenizer if it is missing.
func (s *settings) loadModel(ctx context.Context) error {
	dir, err := filepath.Abs(s.tokenizer)
	if _, missing := os.Stat(dir); missing != nil && s.tokenizer == defaultTokenizer {
		err = harness.Execute(ctx, "conformance/setup")
	}
	if err != nil {
		return err
	}
	loaded, err := tokenizer.Load(dir, tokenizer.Options{})
	if err != nil {
		return fmt.Errorf("--tokenizer: %w", err)
	}
	s.model.tokenizer = dir
	s.model.encoder, err = prompt.NewEncoder(loaded, dir, prompt.Rendering{})
	return err
}

// countTokens estimates what the encoder cannot count.
func (m model) countTokens(route prompt.Route, body []byte) int {
	if m.encoder != nil {
		if ids, err := m.encoder.Encode(route, body); err == nil {
			return len(ids)
		}
	}
	return len(body) / bytesPerToken
}

type suite struct {
	harness.Header
	Routers []string
	Rows    []row
	settings
	profiles string
}

// A row has one measure's samples, by router and then by round.
type row struct {
	Measure, Unit string
	Samples       [][]float64
	// Target is the most that warmpath may take, divided by what sglang_router takes.
	Target float64 `json:",omitzero"`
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
	fs.String(&s.profiles, "profile", "Write warmpath's CPU profile of each measure in this folder").Placeholder("DIR")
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
	profiled := -1
	if s.profiles != "" {
		if profiled = slices.Index(routers, harness.Warmpath); profiled < 0 {
			return errors.New("--profile needs warmpath among --routers")
		}
		if err := os.MkdirAll(s.profiles, 0o750); err != nil {
			return fmt.Errorf("--profile: %w", err)
		}
		routers[profiled] = ownRouter(harness.Warmpath.Name, "")
	}
	if err := errors.Join(s.loadModel(ctx), harness.Install(routers...)); err != nil {
		return err
	}
	for _, m := range slices.Concat(targetMeasures, otherMeasures) {
		if s.only.Matches(m.name) {
			if profiled >= 0 {
				routers[profiled] = ownRouter(harness.Warmpath.Name, profilePath(s.profiles, m))
			}
			r, err := m.run(ctx, routers, s.rounds, s.model)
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
	rival := slices.Index(s.Routers, harness.SGLangRouter.Name)
	if rival > 0 {
		columns = append(columns, "Target")
	}
	page.Table(columns...)
	for _, r := range s.Rows {
		cells := harness.Cells(r.Measure, r.Samples, func(samples []float64) string { return fmt.Sprintf("%.1f %s", harness.Median(samples), r.Unit) })
		for other := range r.Samples[1:] {
			cells = append(cells, r.ratioTo(1+other))
		}
		if rival > 0 {
			cells = append(cells, harness.Choose(r.Target == 0, "", fmt.Sprintf("%g, %s", r.Target, harness.Verdict(harness.Median(r.ratios(rival)) <= r.Target))))
		}
		page.Row(cells...)
	}
}

// ratios pairs the first router's samples with another's by round, which cancels slow changes in the machine's speed.
func (r *row) ratios(other int) []float64 {
	ratios := slices.Clone(r.Samples[0])
	for round := range ratios {
		ratios[round] /= r.Samples[other][round]
	}
	return ratios
}

func (r *row) ratioTo(other int) string {
	ratios := r.ratios(other)
	return fmt.Sprintf("%.2f (%.2f–%.2f)", harness.Median(ratios), slices.Min(ratios), slices.Max(ratios))
}

// A measure is one row of the table.
type measure struct {
	name string
	// unit is µs if empty.
	unit   string
	target float64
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
	model
	router  *harness.Process
	client  *fasthttp.Client
	workers *mockWorkers
}

func (m measure) run(ctx context.Context, routers []*harness.Router, rounds int, served model) (row, error) {
	workers := &mockWorkers{count: cmp.Or(m.workers, 8), tokenizer: served.tokenizer}
	urls, stop, err := harness.ServeWorkers(ctx, slices.Repeat([]harness.Worker{workers}, workers.count))
	if err != nil {
		return row{}, err
	}
	defer stop()
	client := &fasthttp.Client{MaxConnsPerHost: 8192, MaxIdleConnDuration: time.Minute}
	running := map[int]*harness.Process{}
	stopRouters := func() {
		for _, process := range running {
			process.Stop()
		}
		clear(running)
		client.CloseIdleConnections()
	}
	defer stopRouters()

	r := row{m.name, cmp.Or(m.unit, "µs"), make([][]float64, len(routers)), m.target}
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
			// The warm-up first touches the tables' pages, once in a router's life.
			if isProfiled(router) && (round == 0 || m.fresh) {
				running[i].Signal(startProfile)
			}
			value, err := m.sample(ctx, &trial{newWriter(round), served, running[i], client, workers})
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

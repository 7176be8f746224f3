// Package overhead measures what a router itself costs: CPU, delay, throughput and
// memory. Each router is a process of its own in front of the same mock workers.
// In every round they take turns on the same bodies.
package overhead

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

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
	fs.Int(&s.rounds, "rounds", "Rounds of each measure, but at most 3 or 5 for those outside the first table; the median is reported").Min(1)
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

// A row has one measure's samples, by router and then by round. A router that lacks the route has none.
type row struct {
	Section       string `json:",omitempty"`
	Measure, Unit string
	Samples       [][]float64
	// Target is the most that warmpath may take, divided by what sglang_router takes.
	Target       float64 `json:",omitzero"`
	WithoutPeers bool    `json:",omitzero"`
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

func (s *suite) Measure(ctx context.Context, file *harness.File) error {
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
	source, err := readGoSource(ctx)
	if err := errors.Join(err, s.loadModel(ctx), harness.Install(routers...)); err != nil {
		return err
	}
	for _, section := range sections(source) {
		for _, m := range section.measures {
			if !s.only.Matches(m.name) {
				continue
			}
			if profiled >= 0 {
				routers[profiled] = ownRouter(harness.Warmpath.Name, profilePath(s.profiles, m))
			}
			rows, err := m.run(ctx, routers, s.rounds, s.model)
			if err != nil {
				return err
			}
			for _, r := range rows {
				r.Section = section.title
				s.Rows = append(s.Rows, r)
			}
			if err := file.Save(); err != nil {
				return err
			}
		}
	}
	if len(s.Rows) == 0 {
		return errors.New("--only matches no measure")
	}
	return nil
}

func (s *suite) Print(page *harness.Page) {
	for rest := s.Rows; len(rest) > 0; {
		count := slices.IndexFunc(rest, func(r row) bool { return r.Section != rest[0].Section })
		if count < 0 {
			count = len(rest)
		}
		s.printTable(page, rest[:count])
		rest = rest[count:]
	}
}

func (s *suite) printTable(page *harness.Page, rows []row) {
	if rows[0].Section != "" {
		page.Section(rows[0].Section)
	}
	columns := harness.Cells("Measure", s.Routers, func(name string) string { return name })
	for _, name := range s.Routers[1:] {
		columns = append(columns, "÷ "+name+" (range)")
	}
	rival := slices.Index(s.Routers, harness.SGLangRouter.Name)
	judged := rival > 0 && slices.ContainsFunc(rows, func(r row) bool { return r.Target > 0 })
	if judged {
		columns = append(columns, "Target")
	}
	page.Table(columns...)
	for _, r := range rows {
		cells := harness.Cells(r.Measure, r.Samples, r.median)
		for other := range r.Samples[1:] {
			cells = append(cells, r.ratioTo(1+other))
		}
		if judged {
			cells = append(cells, r.verdict(rival))
		}
		page.Row(cells...)
	}
}

// median keeps three digits, or all that come before the point.
func (r *row) median(samples []float64) string {
	if len(samples) == 0 {
		return harness.Choose(r.WithoutPeers, "not measured", "no such route")
	}
	value, decimals := harness.Median(samples), 0
	for limit := 100.0; math.Abs(value) < limit && decimals < 2; limit /= 10 {
		decimals++
	}
	return fmt.Sprintf("%.*f %s", decimals, value, r.Unit)
}

func (r *row) verdict(rival int) string {
	ratios := r.ratios(rival)
	if r.Target == 0 || ratios == nil {
		return ""
	}
	return fmt.Sprintf("%g, %s", r.Target, harness.Verdict(harness.Median(ratios) <= r.Target))
}

// ratios pairs the first router's samples with another's by round, which cancels slow changes in the machine's speed.
// It is nil unless the other has a positive sample for each.
func (r *row) ratios(other int) []float64 {
	if theirs := r.Samples[other]; len(theirs) == 0 || len(theirs) != len(r.Samples[0]) || slices.Min(theirs) <= 0 {
		return nil
	}
	ratios := slices.Clone(r.Samples[0])
	for round := range ratios {
		ratios[round] /= r.Samples[other][round]
	}
	return ratios
}

func (r *row) ratioTo(other int) string {
	ratios := r.ratios(other)
	if ratios == nil {
		return ""
	}
	return fmt.Sprintf("%.2f (%.2f–%.2f)", harness.Median(ratios), slices.Min(ratios), slices.Max(ratios))
}

package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/base/text"
)

// Options says how results are shown. The zero value works.
type Options struct {
	// Baseline names the contender that ratios are taken to. By default it is
	// the first one, or, in merged files, each contender's earliest result.
	Baseline string
	// GPUHourCost replaces the stored cost.
	GPUHourCost float64
	// GPUsPerWorker replaces the stored number of GPUs, where the number of
	// workers is known.
	GPUsPerWorker int
}

// contender is what has one row in a table and one line in a plot.
type contender struct {
	name, source string
	kind         Kind
}

func (c *Case) contender() contender { return contender{c.Name, c.Source, c.Kind} }

// comparison is a file arranged for showing.
type comparison struct {
	File
	baseline   string
	contenders []contender
	kinds      []Kind
	sections   []*section
}

// section is all results for one workload on one size of fleet.
type section struct {
	workload string
	workers  int
	cases    []*Case
	runs     []*Run
	goodputs []*Goodput
	sizings  []*Sizing
}

func compare(f File, options Options) (*comparison, error) {
	c := &comparison{File: f.redacted().Supported(), baseline: redact(options.Baseline)}
	c.price(options)
	if err := c.check(); err != nil {
		return nil, err
	}
	cases := c.cases()
	c.contenders = distinct(collect(cases, (*Case).contender))
	c.kinds = distinct(collect(cases, func(c *Case) Kind { return c.Kind }))
	if c.baseline != "" && !slices.ContainsFunc(c.contenders, c.isBaseline) {
		return nil, fmt.Errorf("the baseline %q is not among the results; choose from %s",
			text.Printable(c.baseline), strings.Join(collect(c.contenders, c.label), ", "))
	}

	sections := map[Case]*section{}
	add := func(result *Case) *section {
		key := Case{Workload: result.Workload, Workers: result.Workers}
		if sections[key] == nil {
			sections[key] = &section{workload: key.Workload, workers: key.Workers}
			c.sections = append(c.sections, sections[key])
		}
		sections[key].cases = append(sections[key].cases, result)
		return sections[key]
	}
	for _, sizing := range pointers(c.Sizings) {
		s := add(&sizing.Case)
		s.sizings = append(s.sizings, sizing)
	}
	for _, run := range pointers(c.Runs) {
		s := add(&run.Case)
		s.runs = append(s.runs, run)
	}
	for _, goodput := range pointers(c.Goodputs) {
		s := add(&goodput.Case)
		s.goodputs = append(s.goodputs, goodput)
	}
	return c, nil
}

func (c *comparison) price(options Options) {
	for _, result := range c.cases() {
		result.GPUHourCost = cmp.Or(options.GPUHourCost, result.GPUHourCost)
		result.GPUs = cmp.Or(options.GPUsPerWorker*result.Workers, result.GPUs)
	}
	for _, sizing := range pointers(c.Sizings) {
		sizing.GPUs = cmp.Or(options.GPUsPerWorker*sizing.WorkersNeeded, sizing.GPUs)
	}
	if options.GPUHourCost > 0 && slices.ContainsFunc(c.Runs, func(r Run) bool { return r.GPUs == 0 }) {
		c.Warnings = append(c.Warnings, "A run has no cost unless its GPUs are known: give --workers when it is made, and --gpus-per-worker.")
	}
}

// label is a contender's name, safe to print, with what tells it from the others.
func (c *comparison) label(who contender) string {
	detail := who.source
	if len(c.kinds) > 1 {
		detail = join(", ", detail, kindNames[who.kind].short)
	}
	return text.Printable(who.name + unlessZero(detail, " ("+detail+")"))
}

func (c *comparison) isBaseline(who contender) bool {
	return c.baseline == who.name || c.baseline == c.label(who)
}

// baselineOf is the place in rows of what rows[i] is compared with, or -1.
func (c *comparison) baselineOf(rows []contender, i int) int {
	switch names := distinct(collect(rows, func(who contender) string { return who.name })); {
	case c.baseline != "":
		return slices.IndexFunc(rows, c.isBaseline)
	case len(names) < len(rows):
		return slices.IndexFunc(rows, func(who contender) bool { return who.name == rows[i].name })
	default:
		return 0
	}
}

// ratiosNote says what rows are compared with. It is empty if none can be.
func (c *comparison) ratiosNote(rows []contender) string {
	var baselines []int
	for i := range rows {
		if baseline := c.baselineOf(rows, i); baseline >= 0 && baseline != i {
			baselines = append(baselines, baseline)
		}
	}
	switch len(distinct(baselines)) {
	case 0:
		return ""
	case 1:
		return "Ratios are to " + c.label(rows[baselines[0]]) + "."
	default:
		return "Ratios are to each contender's first row."
	}
}

func (s *section) title() string {
	return join(", ", text.Printable(s.workload), unlessZero(s.workers, count(s.workers, "worker")))
}

// conditions says how real the section's results are, and by which limits.
func (s *section) conditions() string {
	text := sentence(strings.Join(describeAll(s.cases, func(c *Case) string { return c.Kind.label() }), "; "))
	if limits := describeAll(s.cases, (*Case).limits); len(limits) > 0 {
		text += " Limits: " + strings.Join(limits, "; or ") + "."
	}
	return text
}

func (c *comparison) describeKinds() string {
	return sentence(strings.Join(collect(c.kinds, Kind.label), "; "))
}

func sentence(text string) string { return strings.ToUpper(text[:1]) + text[1:] + "." }

// byRate groups runs by offered rate or number of clients, lowest first.
func byRate(runs []*Run) [][]*Run {
	groups := groupBy(runs, func(r *Run) Case { return Case{Rate: r.Rate, Clients: r.Clients} })
	slices.SortFunc(groups, func(a, b []*Run) int { return cmp.Or(cmp.Compare(a[0].Rate, b[0].Rate), a[0].Clients-b[0].Clients) })
	return groups
}

// tableRuns is the runs that get a table and plots of their own, by rate.
func (s *section) tableRuns() [][]*Run {
	if full := filter(s.runs, func(r *Run) bool { return !r.Sweep }); len(full) > 0 {
		return byRate(full)
	}
	return byRate(s.runs)
}

// busiestRuns is those of tableRuns at the highest rate.
func (s *section) busiestRuns() []*Run {
	rates := s.tableRuns()
	return rates[len(rates)-1]
}

// result is a run, goodput or sizing.
type result interface{ contender() contender }

// byContender groups results, each group being one contender's seeds. Contenders of one
// name from merged files are adjacent.
func byContender[T result](results []T) [][]T {
	var groups [][]T
	for _, sameName := range groupBy(results, func(r T) string { return r.contender().name }) {
		groups = append(groups, groupBy(sameName, T.contender)...)
	}
	return groups
}

// spread is a figure over seeds. One seed that is unknown or failed makes the mean so.
type spread struct{ mean, low, high Figure }

func spreadOf[T any](seeds []T, get func(T) Figure) spread {
	s := spread{low: failed, high: -failed}
	for _, seed := range seeds {
		value := get(seed)
		s.mean, s.low, s.high = s.mean+value, min(s.low, value), max(s.high, value)
	}
	s.mean /= Figure(len(seeds))
	return s
}

// medianOf has the median in place of the mean: the higher of the middle two, for an even count.
func medianOf[T any](seeds []T, get func(T) Figure) spread {
	s := spreadOf(seeds, get)
	if len(seeds) > 0 {
		s.mean = slices.Sorted(slices.Values(collect(seeds, get)))[len(seeds)/2]
	}
	return s
}

// deviation is how far the furthest seed lies from the mean.
func (s spread) deviation() float64 { return math.Max(float64(s.high-s.mean), float64(s.mean-s.low)) }

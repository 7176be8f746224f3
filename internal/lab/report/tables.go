package report

import (
	"cmp"
	"fmt"
	"slices"
)

// table is what the terminal and the page both show: a row for each contender.
type table struct {
	Columns []heading
	Rows    []row
}

// Groups is the columns under each group's title.
func (t table) Groups() [][]heading {
	return groupBy(t.Columns, func(h heading) string { return h.Group })
}

type heading struct {
	// Group stands over neighbouring columns that share it.
	Group, Name string
}

type row struct {
	Pen pen
	// Flagged rows have a caveat under the table.
	Flagged bool
	Cells   []cell
}

type cell struct {
	Text string
	// Spread is the furthest seed from the mean, and Range their lowest and highest.
	Spread, Range string
	// Key marks the spreads that a narrow table still shows.
	Key bool
	// Best marks the leaders of a column in which not all tie.
	Best bool
}

// block is the tables for one rate or search, with what to know when reading them.
type block struct {
	Title   string
	Tables  []table
	Caveats []string
	Ratios  string
	// Only the page has a Gallery. Open shows it without a click.
	Gallery gallery
	Open    bool
}

// column is one measure of a result.
type column[T any] struct {
	heading
	get    func(T) Figure
	format func(float64) string
	// share columns give their spread in points rather than in percent.
	share bool
	key   bool
	// ratio columns show the measure divided by the baseline's.
	ratio bool
	// optional columns are left out when no row has a figure.
	optional bool
	// median columns sum up the seeds by their median, which keeps a count whole.
	median bool
	best   direction
}

// direction says which figure of a column is the best.
type direction int

const (
	neither direction = iota
	lowest
	highest
)

func (col *column[T]) spread(seeds []T) spread {
	if col.median {
		return medianOf(seeds, col.get)
	}
	return spreadOf(seeds, col.get)
}

func percentiles(group string, format func(float64) string, get func(*Run) *Latency) []column[*Run] {
	return []column[*Run]{
		{heading: heading{group, "p50"}, format: format, best: lowest, get: func(r *Run) Figure { return get(r).P50 }},
		{heading: heading{group, "p95"}, format: format, best: lowest, get: func(r *Run) Figure { return get(r).P95 }},
		{heading: heading{group, "p99"}, format: format, best: lowest, get: func(r *Run) Figure { return get(r).P99 }},
	}
}

func firstToken(r *Run) *Latency { return &r.FirstToken }
func perToken(r *Run) *Latency   { return &r.PerToken }
func endToEnd(r *Run) *Latency   { return &r.EndToEnd }

func latencyColumns() []column[*Run] {
	first := percentiles("First token (s)", seconds, firstToken)
	first[1].key = true
	return slices.Concat(first,
		[]column[*Run]{{heading: heading{first[1].Group, "p95 ratio"}, get: first[1].get, ratio: true}},
		percentiles("Per token (ms)", milliseconds, perToken),
		percentiles("End to end (s)", seconds, endToEnd))
}

const perThousand = 1000

var (
	withinColumn = column[*Run]{
		heading: heading{"Within", "limits"}, format: percent, share: true, key: true, optional: true, best: highest, get: func(r *Run) Figure { return r.WithinLimits },
	}
	answersColumn = column[*Run]{heading: heading{"Throughput a second", "requests"}, format: number, best: highest, get: func(r *Run) Figure { return r.RequestsPerSecond }}
)

var throughputColumns = []column[*Run]{
	withinColumn,
	{heading: heading{"Token hit rate", "fleet"}, format: percent, share: true, key: true, best: highest, get: func(r *Run) Figure { return r.HitRate }},
	{heading: heading{"Token hit rate", "pooled"}, format: percent, share: true, optional: true, get: func(r *Run) Figure { return r.PooledHitRate }},
	answersColumn,
	{heading: heading{"Throughput a second", "tokens"}, format: number, best: highest, get: func(r *Run) Figure { return r.OutputTokensPerSecond }},
	{heading: heading{"Throughput a second", "ratio"}, ratio: true, get: func(r *Run) Figure { return r.RequestsPerSecond }},
	{heading: heading{"Cost of 1,000", "at this load"}, format: number, optional: true, best: lowest, get: func(r *Run) Figure { return perThousand * r.CostPerRequest() }},
}

// waitColumns are a table of their own, for runs with holding or clients.
var waitColumns = []column[*Run]{
	{heading: heading{"Requests", "held"}, format: percent, share: true, key: true, get: func(r *Run) Figure { return r.Held }},
	{heading: heading{"Longest first", "token (s)"}, format: seconds, best: lowest, key: true, get: func(r *Run) Figure { return r.LongestFirstToken }},
	{heading: heading{"Sessions", "an hour"}, format: number, best: highest, key: true, optional: true, get: func(r *Run) Figure { return r.SessionsPerHour }},
}

func goodputRate(g *Goodput) Figure { return Figure(g.RequestsPerSecond) }

var goodputColumns = []column[*Goodput]{
	{heading: heading{"Goodput", "requests/s"}, format: number, best: highest, key: true, get: goodputRate},
	{heading: heading{"Goodput", "ratio"}, ratio: true, get: goodputRate},
	{heading: heading{"Cost of 1,000", "at goodput"}, format: number, optional: true, best: lowest, get: func(g *Goodput) Figure { return perThousand * g.costAt(goodputRate(g)) }},
}

func workersNeeded(s *Sizing) Figure {
	if s.WorkersNeeded == 0 {
		return failed
	}
	return Figure(s.WorkersNeeded)
}

var sizingColumns = []column[*Sizing]{
	{heading: heading{"Workers", "needed"}, format: short, key: true, median: true, best: lowest, get: workersNeeded},
	{heading: heading{"Workers", "ratio"}, ratio: true, median: true, get: workersNeeded},
	{heading: heading{"Cost", "a month"}, format: money, optional: true, median: true, best: lowest, get: func(s *Sizing) Figure {
		if s.WorkersNeeded == 0 {
			return failed
		}
		return workersNeeded(s) * s.workerMonth()
	}},
}

// searchBlocks is the section's goodput and the fleets that it needs.
func (c *comparison) searchBlocks(s *section) []block {
	var blocks []block
	if len(s.goodputs) > 0 {
		blocks = append(blocks, buildBlock(c, "Goodput", s.goodputs, goodputCaveats, goodputColumns))
	}
	for _, sizings := range groupBy(s.sizings, func(s *Sizing) float64 { return s.Rate }) {
		title := "Workers needed" + unlessZero(sizings[0].Rate, " for "+short(sizings[0].Rate)+" requests/s")
		blocks = append(blocks, buildBlock(c, title, sizings, sizingCaveats, sizingColumns))
	}
	return blocks
}

func (c *comparison) runBlock(runs []*Run) block {
	title := cmp.Or(unlessZero(runs[0].Rate, "At "+short(runs[0].Rate)+" requests/s"),
		unlessZero(runs[0].Clients, "With "+count(runs[0].Clients, "client")), "At the traffic's own pace")
	tables := [][]column[*Run]{latencyColumns(), throughputColumns}
	if slices.ContainsFunc(runs, func(r *Run) bool { return r.Held > 0 || r.Clients > 0 }) {
		tables = append(tables, waitColumns)
	}
	return buildBlock(c, title, runs, runCaveats, tables...)
}

func buildBlock[T result](c *comparison, title string, results []T, caveats func([]T) []string, tables ...[]column[T]) block {
	groups := byContender(results)
	who := collect(groups, func(seeds []T) contender { return seeds[0].contender() })
	b := block{Title: title + seedCount(collect(groups, func(seeds []T) int { return len(seeds) }), tables[0][0].median), Ratios: c.ratiosNote(who)}

	rows := make([]row, len(groups))
	for i, seeds := range groups {
		caveat := join("; ", caveats(seeds)...)
		rows[i] = row{Pen: c.pen(who[i]), Flagged: caveat != ""}
		if caveat != "" {
			b.Caveats = append(b.Caveats, rows[i].Pen.Label+": "+caveat+".")
		}
	}

	for _, columns := range tables {
		t := table{Rows: slices.Clone(rows)}
		for _, col := range columns {
			if col.ratio && b.Ratios == "" || col.optional && !slices.ContainsFunc(results, func(r T) bool { return col.get(r).Known() }) {
				continue
			}
			t.Columns = append(t.Columns, col.heading)
			leaders, _ := col.leaders(groups)
			for i, seeds := range groups {
				var next cell
				if col.ratio {
					baseline := c.baselineOf(who, i)
					next = ratioCell(col.ratioOf(seeds, groups[baseline]), baseline == i)
				} else {
					next = col.cell(seeds)
				}
				next.Best = slices.Contains(leaders, i)
				t.Rows[i].Cells = append(t.Rows[i].Cells, next)
			}
		}
		b.Tables = append(b.Tables, t)
	}
	return b
}

func seedCount(seeds []int, median bool) string {
	average := cmp.Or(unlessZero(median, "median"), "mean")
	switch fewest, most := slices.Min(seeds), slices.Max(seeds); {
	case most == 1:
		return ", one seed"
	case fewest == most:
		return fmt.Sprintf(", %s of %d seeds", average, most)
	default:
		return fmt.Sprintf(", %s of %d to %d seeds", average, fewest, most)
	}
}

func (col *column[T]) cell(seeds []T) cell {
	s := col.spread(seeds)
	c := cell{Text: formatFigure(s.mean, col.format), Key: col.key}
	if len(seeds) == 1 || !s.mean.Known() {
		return c
	}
	c.Range = formatFigure(s.low, col.format) + " to " + formatFigure(s.high, col.format)
	if col.share {
		c.Spread = fmt.Sprintf("±%.1f", 100*s.deviation())
	} else if s.mean > 0 && s.high.Known() {
		c.Spread = fmt.Sprintf("±%.0f%%", 100*s.deviation()/float64(s.mean))
	}
	return c
}

func (col *column[T]) ratioOf(seeds, baseline []T) Figure {
	ours, theirs := col.spread(seeds).mean, col.spread(baseline).mean
	if untrusted(seeds) || untrusted(baseline) || !theirs.Known() || !(ours / theirs).Known() {
		return unknown
	}
	return ours / theirs
}

func ratioCell(ratio Figure, isBaseline bool) cell {
	if isBaseline {
		return cell{Text: "base"}
	}
	return cell{Text: formatFigure(ratio, times)}
}

package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/base/text"
)

// The contenders whose sizings give a saving.
const (
	OurName        = "cache_aware"
	RivalName      = "sglang_router"
	TunedRivalName = "sglang_router tuned"
)

const (
	hoursAMonth = 730
	// A lead of less than this share is a tie, as is one that the seeds' ranges cover.
	leastLead = 0.02
	// Over this many verdicts are summed up.
	mostVerdicts = 4
)

// verdicts open the results: what warmpath saves, or else who wins.
func (c *comparison) verdicts() []string {
	var savings, sentences, winners []string
	for _, s := range c.sections {
		for _, sizings := range groupBy(s.sizings, func(s *Sizing) float64 { return s.Rate }) {
			savings = append(savings, saving(sizings)...)
		}
		if sentence, leaders := c.winnerOf(s); sentence != "" {
			sentences, winners = append(sentences, sentence), append(winners, leaders...)
		}
	}
	switch {
	case len(savings) > 0:
		return savings
	case len(sentences) <= mostVerdicts:
		return sentences
	case len(winners) == 0:
		return []string{"No contender wins on any workload."}
	}
	tallies := groupBy(winners, func(name string) string { return name })
	slices.SortStableFunc(tallies, func(a, b []string) int { return len(b) - len(a) })
	return []string{fmt.Sprintf("Of %d workloads, each contender wins or shares the lead on: %s.", len(sentences),
		strings.Join(collect(tallies, func(wins []string) string { return fmt.Sprintf("%s %d", wins[0], len(wins)) }), ", "))}
}

// saving is empty unless one file has both warmpath's sizings and sglang_router's.
func saving(sizings []*Sizing) (sentences []string) {
	named := func(name string) []*Sizing { return filter(sizings, func(s *Sizing) bool { return s.Name == name }) }
	ours, rival, tuned := named(OurName), named(RivalName), named(TunedRivalName)
	if len(byContender(ours)) != 1 || len(byContender(rival)) != 1 || !medianOf(ours, workersNeeded).mean.Known() {
		return nil
	}
	first := ours[0]
	sentence := fmt.Sprintf("At %s requests/s, %s needs %s with warmpath", short(first.Rate), text.Printable(first.Workload), count(int(medianOf(ours, workersNeeded).mean), "worker"))
	// Flags cost nothing, so the headline is against the better of the two.
	bestFlags, other, otherFlags := "", tuned, "tuned"
	if len(tuned) > 0 && medianOf(tuned, workersNeeded).mean < medianOf(rival, workersNeeded).mean {
		rival, bestFlags, other, otherFlags = tuned, " on tuned flags", rival, "default"
	}
	if theirs := medianOf(rival, workersNeeded).mean; theirs.Known() {
		sentence += fmt.Sprintf(" and %s with sglang_router's rule%s, so %s.", short(float64(theirs)), bestFlags, savedBy(ours, rival))
	} else {
		sentence += ", and sglang_router's rule " + missesOn(rival) + ", so there is no saving to put a figure on."
	}
	switch theirs := medianOf(other, workersNeeded).mean; {
	case len(other) == 0:
	case theirs.Known():
		sentence += fmt.Sprintf(" With %s flags that rule needs %s, and %s.", otherFlags, short(float64(theirs)), savedBy(ours, other))
	default:
		sentence += " With " + otherFlags + " flags that rule " + missesOn(other) + "."
	}
	return []string{join(" ", sentence, first.cacheCaveat())}
}

func (c *Case) cacheCaveat() string {
	return unlessZero(c.NoPrefixes, "The trace has no prefixes, so this compares only how load is balanced, and not caches.")
}

func missesOn(seeds []*Sizing) string {
	most := slices.Max(collect(seeds, func(s *Sizing) int { return s.MostTried }))
	return "misses the limits on every fleet tried" + unlessZero(most, ", up to "+count(most, "worker"))
}

// savedBy compares the medians. Its range is that of the seeds, and a worker more either way, since both counts are rounded up.
func savedBy(ours, theirs []*Sizing) string {
	a, b := medianOf(ours, workersNeeded), medianOf(theirs, workersNeeded)
	if a.high == 1 && b.high == 1 { // There is nothing to route, and no smaller fleet.
		return "warmpath saves nothing"
	}
	perWorker := slices.MaxFunc(ours, func(a, b *Sizing) int { return a.WorkersNeeded - b.WorkersNeeded }).workerMonth()
	amount, unit := func(workers Figure) string { return money(float64(workers * perWorker)) }, " a month"
	if !perWorker.Known() {
		amount, unit = func(workers Figure) string { return short(float64(workers)) }, " of them"
	}
	bound := func(workers Figure) string {
		switch {
		case !workers.Known():
			return "an unknown amount"
		case workers < 0:
			return "−" + amount(-workers)
		case workers == 0:
			return "nothing"
		}
		return amount(workers)
	}
	text := "warmpath saves nothing"
	if fewer := b.mean - a.mean; fewer > 0 {
		text = "warmpath saves " + amount(fewer) + unit
	} else if fewer < 0 {
		text += unlessZero(perWorker.Known(), ": it costs "+amount(-fewer)+unit+" more")
	}
	return text + fmt.Sprintf(" (range: %s to %s)", bound(b.low-a.high-1), bound(b.high-a.low+1))
}

// workerMonth is the cost of one worker for a month.
func (s *Sizing) workerMonth() Figure {
	if s.GPUs == 0 || s.GPUHourCost == 0 || s.WorkersNeeded == 0 {
		return unknown
	}
	return Figure(float64(s.GPUs) / float64(s.WorkersNeeded) * s.GPUHourCost * hoursAMonth)
}

// winnerOf judges by the section's search if it has one, and else by its busiest runs. It is empty for one contender.
func (c *comparison) winnerOf(s *section) (sentence string, leaders []string) {
	where := "On " + s.title()
	switch {
	case len(s.goodputs) > 0:
		sentence, leaders = rank(c, where, s.goodputs, "the highest goodput", " requests/s", goodputColumns[0])
	case len(s.sizings) > 0:
		rate := slices.Max(collect(s.sizings, func(s *Sizing) float64 { return s.Rate }))
		sentence, leaders = rank(c, where+" at "+short(rate)+" requests/s", filter(s.sizings, func(s *Sizing) bool { return s.Rate == rate }), "the smallest fleet", " workers", sizingColumns[0])
	default:
		sentence, leaders = c.rankRuns(where, s.busiestRuns())
	}
	return unlessZero(sentence, join(" ", sentence, s.cases[0].cacheCaveat())), leaders
}

func (c *comparison) rankRuns(where string, runs []*Run) (sentence string, leaders []string) {
	switch {
	case len(byContender(runs)) < 2:
		return "", nil
	case untrusted(runs):
		return where + ", there is no winner: the test rig could not keep up.", nil
	case slices.ContainsFunc(runs, func(r *Run) bool { return !r.supports(95) }):
		return where + ", there are too few requests to name a winner.", nil
	case runs[0].Clients > 0:
		return rank(c, where+", with "+count(runs[0].Clients, "client"), runs, "the highest throughput", " requests/s", answersColumn)
	}
	where += unlessZero(runs[0].Rate, ", at "+short(runs[0].Rate)+" requests/s")
	if sentence, leaders = rank(c, where, runs, "the most requests within the limits", "", withinColumn); len(leaders) == 1 {
		return sentence, leaders
	}
	// Those that meet the limits alike are told apart by their waits.
	if len(leaders) > 0 {
		runs, where = filter(runs, func(r *Run) bool { return slices.Contains(leaders, c.label(r.contender())) }), where+", of those with the most requests within the limits"
	}
	return rank(c, where, runs, "the shortest p95 time to first token", " s", latencyColumns()[1])
}

// rank names no leaders if all tie.
func rank[T result](c *comparison, where string, results []T, title, unit string, col column[T]) (sentence string, leaders []string) {
	groups := byContender(results)
	if len(groups) < 2 {
		return "", nil
	}
	leading, order := col.leaders(groups)
	if len(leading) == 0 {
		return where + ", there is no clear winner: none stands out for " + title + ".", nil
	}
	label := func(i int) string { return c.label(groups[i][0].contender()) }
	figure := func(i int) string { return formatFigure(col.spread(groups[i]).mean, col.format) }
	leaders = collect(leading, label)
	who := leaders[0] + " wins, with"
	if last := len(leaders) - 1; last > 0 {
		who = strings.Join(leaders[:last], ", ") + " and " + leaders[last] + " tie for"
	}
	next := order[slices.IndexFunc(order, func(i int) bool { return !slices.Contains(leading, i) })]
	return fmt.Sprintf("%s, %s %s: %s%s, against %s for %s.", where, who, title, figure(leading[0]), unit, figure(next), label(next)), leaders
}

// leaders returns the best of the groups with those that tie with it, and all the groups from the best
// to the worst. There are no leaders if all tie, or if a figure is in doubt.
func (col *column[T]) leaders(groups [][]T) (leaders, order []int) {
	scores := make([]spread, len(groups)) // the higher the better
	for i, seeds := range groups {
		s := col.spread(seeds)
		if untrusted(seeds) || !s.mean.Known() && s.mean != failed {
			return nil, nil
		}
		if col.best == lowest {
			s = spread{-s.mean, -s.high, -s.low}
		}
		scores[i], order = s, append(order, i)
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(scores[b].mean, scores[a].mean) })
	top := scores[order[0]]
	leaders = filter(order, func(i int) bool {
		return scores[i].mean.Known() && (scores[i].high >= top.low || top.mean-scores[i].mean <= leastLead*max(top.mean, -top.mean))
	})
	if col.best == neither || len(leaders) == len(groups) {
		return nil, order
	}
	return leaders, order
}

package accuracy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/bench/harness"
)

const (
	predictionTable = "prediction"
	capacityTable   = "capacity"
	learningTable   = "learning"
	idleFlushTable  = "idle_flush"
	busyFlushTable  = "busy_flush"
	replicasTable   = "replicas"
	restartTable    = "restart"
)

var tables = []struct{ name, title, rows, note string }{
	{
		predictionTable, "Requests predicted within 128 tokens, %", "Workload and load",
		"Load is a share of the goodput. Pools evicted is the tokens that a worker evicts in a run, over its pool. First seed only.",
	},
	{
		capacityTable, "Goodput when told a wrong capacity ÷ when told the right one", "Workload",
		"Goodput is the rate at which 90% of requests meet the limits, interpolated between two rates at most 4% apart. " +
			"Each ratio is of two searches on one seed, from the first request, so with the time it takes to learn; or once recovered, after a run of other traffic at 80% load.",
	},
	{
		learningTable, "Learned capacity ÷ the real one", "Workload",
		"The workers' mean at the end of a run at 80% load, and the share of that run's requests predicted within 128 tokens.",
	},
	{
		idleFlushTable, "Requests mispredicted after a silent flush", "System prompt + document, tokens",
		"96 documents are sent, one worker is flushed, and all are sent again, one at a time. Each figure is the worst seed's.",
	},
	{
		busyFlushTable, "Requests mispredicted after a silent flush at 80% load", "Workload",
		"The flushed worker's requests in the next five minutes. It finishes those it has before it flushes, " +
			"and new ones wait, so even with events some are placed on a cache that is then emptied. First seed only.",
	},
	{
		replicasTable, "Goodput of four replicas ÷ one router's", "Workload",
		"Each request goes to a replica at random. The one router, and the replicas on NATS, have no cache events. The columns without NATS are of the first seed only.",
	},
	{
		restartTable, "Points of hit rate lost when one of four replicas restarts", "Workload",
		"On NATS at 80% load, against the same run with no restart. The new replica takes requests at once, and has a peer's index a second later.",
	},
}

func (s *suite) Print(page *harness.Page) {
	page.Linef("Simulated, on 8 workers. Unless a table says otherwise, figures are means over seeds %d to %d, ± the standard error.", s.FirstSeed, s.FirstSeed+s.Seeds-1)
	for _, t := range tables {
		var rows, columns []string
		texts := map[[2]string]string{}
		for _, f := range s.Figures {
			if f.Table == t.name {
				rows, columns = appendOnce(rows, f.Row), appendOnce(columns, f.heading())
				texts[[2]string{f.Row, f.heading()}] = f.text()
			}
		}
		if len(rows) == 0 {
			continue
		}
		page.Section(t.title + " (simulated)")
		page.Linef("%s\n", t.note)
		page.Table(harness.Cells(t.rows, columns, func(column string) string { return column })...)
		for _, row := range rows {
			page.Row(harness.Cells(row, columns, func(column string) string { return texts[[2]string{row, column}] })...)
		}
	}
}

func appendOnce[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

func (c *cell) heading() string {
	return c.Column + harness.Choose(c.Target == target{}, "", fmt.Sprintf(" (%s %g)", c.Target.Relation, c.Target.Bound))
}

func (f *figure) text() string {
	text := fmt.Sprintf("%.*f", f.Decimals, f.Mean)
	if spread := fmt.Sprintf("%.*f", f.Decimals, f.StandardError); strings.Trim(spread, "0.") != "" {
		text += " ± " + spread
	}
	return text + harness.Choose(f.Target == target{}, "", " "+harness.Verdict(f.Target.metBy(f.Mean)))
}

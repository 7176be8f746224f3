package diagnose

import (
	"fmt"
	"text/tabwriter"

	"github.com/warmpath/warmpath/internal/cli/command"
	"github.com/warmpath/warmpath/internal/observe/diagnosis"
)

func explanationText(e *diagnosis.Explanation) string {
	var p diagnosisPage
	p.line("Request %q from %q to %s got status %d after %.3f s.", e.ID, e.Client, e.Route, e.Status, e.DurationSecs)
	p.line("%s", e.Summary)
	if len(e.Candidates) == 0 {
		return p.String()
	}
	p.line("")
	table := tabwriter.NewWriter(&p, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "WORKER\tMATCHED\tOPEN\tQUEUED\tRUNNING\tCOST")
	for _, c := range e.Candidates {
		cost := "-"
		if c.CostSecs != nil {
			cost = fmt.Sprintf("%.3f s", *c.CostSecs)
		}
		if c.Chosen {
			cost += ", chosen"
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%s\n", command.TerminalSafe(c.Worker), c.MatchedTokens, c.Open, c.QueuedTokens, c.RunningTokens, cost)
	}
	_ = table.Flush() // to a buffer
	return p.String()
}

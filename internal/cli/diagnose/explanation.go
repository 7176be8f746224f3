package diagnose

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/warmpath/warmpath/internal/base/text"
	"github.com/warmpath/warmpath/internal/observe/diagnosis"
)

func explanationText(e *diagnosis.Explanation) string {
	var p diagnosisPage
	p.line("Request %q from %q to %s got status %d after %.3f s.", e.ID, e.Client, e.Route, e.Status, e.DurationSecs)
	p.line("%s", e.Summary)
	writeTable(&p, "ATTEMPT\tWORKER\tBEGAN\tTOOK\tOUTCOME", e.AttemptLog, func(a diagnosis.Attempt) []any {
		number := fmt.Sprint(a.Number)
		if a.Role != "regular" {
			number += ", " + a.Role
		}
		return []any{number, a.Worker, fmt.Sprintf("%.3f s", a.BeganSecs), fmt.Sprintf("%.3f s", a.DurationSecs), a.Outcome}
	})
	writeTable(&p, "WORKER\tMATCHED\tOPEN\tQUEUED\tRUNNING\tCOST", e.Candidates, func(c diagnosis.Candidate) []any {
		cost := "-"
		if c.CostSecs != nil {
			cost = fmt.Sprintf("%.3f s", *c.CostSecs)
		}
		if c.Chosen {
			cost += ", chosen"
		}
		return []any{c.Worker, c.MatchedTokens, c.Open, c.QueuedTokens, c.RunningTokens, cost}
	})
	writeTable(&p, "LEFT OUT\tMATCHED\tWHY", e.Exclusions, func(x diagnosis.Exclusion) []any { return []any{x.Worker, x.MatchedTokens, x.ReasonText} })
	if more := e.LeftOut - len(e.Exclusions); more > 0 {
		p.line("and %d more", more)
	}
	return p.String()
}

// writeTable writes nothing if there are no rows.
func writeTable[Row any](p *diagnosisPage, heading string, rows []Row, cellsOf func(Row) []any) {
	if len(rows) == 0 {
		return
	}
	p.line("")
	table := tabwriter.NewWriter(p, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, heading)
	for _, row := range rows {
		var cells []string
		for _, cell := range cellsOf(row) {
			cells = append(cells, text.Printable(fmt.Sprint(cell)))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush() // to a buffer
}

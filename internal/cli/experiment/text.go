package experiment

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/warmpath/warmpath/internal/base/text"
	abtest "github.com/warmpath/warmpath/internal/experiment"
)

func (c *invocation) print(raw []byte, report *abtest.Report) error {
	return c.write(raw, func(w io.Writer) { writeReport(w, report) })
}

func (c *invocation) write(raw []byte, asText func(io.Writer)) error {
	var out bytes.Buffer
	if !c.asJSON {
		asText(&out)
	} else if err := json.Indent(&out, append(raw, '\n'), "", "  "); err != nil {
		return err
	}
	_, err := out.WriteTo(c.stdout)
	return err
}

func writeList(w io.Writer, list *abtest.List) {
	fmt.Fprintf(w, "The policy in force is %s; the configured one is %s.\n", text.Printable(list.Policy), text.Printable(list.ConfiguredPolicy))
	if len(list.Experiments) == 0 {
		fmt.Fprintln(w, "There is no experiment; begin one with warmpath experiment start.")
	} else {
		table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
		fmt.Fprint(table, "\nID\tStarted\tControl\tCandidate\tStatus\tWinner\n")
		for i := range list.Experiments {
			r, winner := &list.Experiments[i], "-"
			if r.Winner != nil {
				winner = *r.Winner
			}
			writeRow(table, r.ID, formatTime(r.StartedAt), r.Control, r.Candidate, string(r.Status), winner)
		}
		table.Flush()
	}
	writeWarnings(w, list.Warnings)
}

func writeRow(table io.Writer, cells ...string) {
	for i := range cells {
		cells[i] = text.Printable(cells[i])
	}
	fmt.Fprintln(table, strings.Join(cells, "\t"))
}

func writeReport(w io.Writer, r *abtest.Report) {
	line := func(format string, args ...any) { fmt.Fprintln(w, text.Printable(fmt.Sprintf(format, args...))) }
	line("Experiment %s: %s", r.ID, r.Status)
	if r.ComparesGroups() {
		line("Control %s, candidate %s with %.3g%% of the sessions, by %s; %d periods of %g s, each with a washout of %.4g s.",
			r.Control, r.Candidate, 100*r.CandidateShare, r.Label+r.Alias, r.Pairs, r.PeriodSecs, r.WashoutSecs)
	} else {
		line("Control %s, candidate %s; %d pairs of %g s periods, each with a washout of %.4g s.", r.Control, r.Candidate, r.Pairs, r.PeriodSecs, r.WashoutSecs)
	}
	switch now := r.Current; {
	case now != nil && now.Pair == 0:
		line("The last period's requests are finishing.")
	case now != nil && r.ComparesGroups():
		line("Pair %d: both groups are serving (%s). The last period ends at %s.", now.Pair, now.Phase, formatTime(r.EndsAt))
	case now != nil:
		line("Pair %d: the %s, %s, is in force (%s). The last period ends at %s.", now.Pair, now.Arm, now.Policy, now.Phase, formatTime(r.EndsAt))
	case r.Winner != nil:
		line("Winner: %s", *r.Winner)
	default:
		line("Winner: none")
	}
	line("%s", r.Reason)
	if r.PairsMeasured > 0 {
		writeDifferences(w, r)
	}
	switch p := r.Promotion; {
	case p == nil:
	case r.ComparesGroups():
		line("%s was promoted at %s, and took %s's share of the split.", p.Policy, formatTime(p.At), p.Replaces)
	case p.Ended:
		line("%s was promoted at %s; another policy has since been configured or promoted.", p.Policy, formatTime(p.At))
	case p.Policy == p.Replaces:
		line("%s is promoted, and is also the configured policy.", p.Policy)
	default:
		line("%s is promoted in place of %s. That lasts through a restart only with --state-dir or other replicas; set %s to keep it for good.",
			p.Policy, p.Replaces, flagsOf(p.Policy))
	}
	writeWarnings(w, r.Warnings)
}

// flagsOf returns the router's flags that make an arm its own policy.
func flagsOf(arm string) string {
	v, _ := abtest.ParseVariant(arm) // the router has taken it
	text := "--policy " + v.Policy
	for _, name := range slices.Sorted(maps.Keys(v.Settings)) {
		text += " --" + strings.ReplaceAll(name, "_", "-") + "=" + v.Settings[name]
	}
	return text
}

func writeDifferences(w io.Writer, r *abtest.Report) {
	throughput := "Answers a second"
	if r.ComparesGroups() {
		throughput += " a worker"
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n%d requests in %d pairs\tControl\tCandidate\tDifference\t95%% interval\n", r.Requests, r.PairsMeasured)
	signed := func(scale float64, decimals int, unit string) func(float64) string {
		return func(x float64) string {
			if x < 0 {
				return "-" + abtest.Fixed(-scale*x, decimals) + unit
			}
			return "+" + abtest.Fixed(scale*x, decimals) + unit
		}
	}
	share, points := abtest.FormatShare, signed(100, 1, " pt")
	for _, row := range []struct {
		name          string
		d             *abtest.Difference
		value, change func(float64) string
	}{
		{fmt.Sprintf("Within the limit of %g s", r.TTFTSLOSecs), r.Differences.WithinLimit, share, points},
		{"p95 to the " + strings.ReplaceAll(r.LatencyOf, "_", " "), r.Differences.P95LatencyChange, abtest.FormatLatency, signed(100, 1, "%")},
		{"Hit rate", r.Differences.HitRate, share, points},
		{throughput, r.Differences.Throughput, func(x float64) string { return abtest.Fixed(x, 2) }, signed(1, 2, "")},
	} {
		if row.d == nil {
			continue
		}
		interval := "too few pairs"
		if row.d.Low != nil && row.d.High != nil {
			interval = row.change(*row.d.Low) + " to " + row.change(*row.d.High)
		}
		writeRow(table, row.name, row.value(row.d.Control), row.value(row.d.Candidate), row.change(row.d.Difference), interval)
	}
	table.Flush()
	fmt.Fprintln(w)
}

func writeWarnings(w io.Writer, warnings []string) {
	for _, warning := range warnings {
		fmt.Fprintln(w, "Warning:", text.Printable(warning))
	}
}

func formatTime(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

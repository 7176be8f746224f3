package doctor

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
)

const (
	// reportVersion changes when a field is removed or changes its meaning. New checks leave it alone.
	reportVersion = 1
	maxTextRunes  = 600
	// A shorter key could occur by chance in the report's own words.
	minRedactedKeyBytes = 6
)

// Status is a check's verdict.
type Status string

// The verdicts. A skipped check does not fail the fleet.
const (
	Passed  Status = "pass"
	Failed  Status = "fail"
	Skipped Status = "skip"
)

// Result is one check of one worker.
type Result struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	// Fix is set on a failure.
	Fix string `json:"fix,omitempty"`
}

// WorkerReport has a Result for every check, in the order in which they ran.
type WorkerReport struct {
	URL    string   `json:"url"`
	Checks []Result `json:"checks"`
}

// Report lists the workers in the order in which they were given.
type Report struct {
	Version int            `json:"version"`
	Passed  int            `json:"passed"`
	Failed  int            `json:"failed"`
	Skipped int            `json:"skipped"`
	Workers []WorkerReport `json:"workers"`
}

func passed(format string, args ...any) Result {
	return Result{Status: Passed, Detail: fmt.Sprintf(format, args...)}
}

func skipped(format string, args ...any) Result {
	return Result{Status: Skipped, Detail: fmt.Sprintf(format, args...)}
}

func failed(detail, fix string) Result { return Result{Status: Failed, Detail: detail, Fix: fix} }

// printable makes one short line, without the key, of text that may quote a worker.
func printable(text, key string) string {
	if len(key) >= minRedactedKeyBytes {
		quoted := strconv.Quote(key)
		text = strings.NewReplacer(key, "<redacted>", quoted[1:len(quoted)-1], "<redacted>").Replace(text)
	}
	if runes := []rune(text); len(runes) > maxTextRunes {
		text = string(runes[:maxTextRunes]) + "..."
	}
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}

func newReport(workers []*worker) *Report {
	report, counts := &Report{Version: reportVersion}, map[Status]int{}
	for _, w := range workers {
		report.Workers = append(report.Workers, WorkerReport{URL: w.client.URL, Checks: w.results})
		for _, result := range w.results {
			counts[result.Status]++
		}
	}
	report.Passed, report.Failed, report.Skipped = counts[Passed], counts[Failed], counts[Skipped]
	return report
}

// WriteJSON writes the report for programs.
func (r *Report) WriteJSON(out io.Writer) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

// WriteText writes the report for people.
func (r *Report) WriteText(out io.Writer) error {
	const row = "  %-5s %-13s %s\n"
	labels := map[Status]string{Passed: "ok", Failed: "FAIL", Skipped: "skip"}
	var text strings.Builder
	for _, w := range r.Workers {
		fmt.Fprintln(&text, w.URL)
		for _, result := range w.Checks {
			fmt.Fprintf(&text, row, labels[result.Status], result.Check, result.Detail)
			if result.Fix != "" {
				fmt.Fprintf(&text, row, "", "", "fix: "+result.Fix)
			}
		}
		fmt.Fprintln(&text)
	}
	fmt.Fprintf(&text, "%d passed, %d failed, %d skipped\n", r.Passed, r.Failed, r.Skipped)
	_, err := io.WriteString(out, text.String())
	return err
}

package report

import (
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"pgregory.net/rapid"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

var badCoordinate = regexp.MustCompile(` (d|x|y|transform)="[^"]*(NaN|Inf|Zgotmpl)`)

// sample has two contenders at two rates and seeds. On average a is twice as slow as b.
func sample() File {
	var f File
	for i, name := range []string{"a", "b"} {
		for seed, step := range []time.Duration{6 * time.Millisecond, 10 * time.Millisecond} {
			s := setup(name)
			s.Seed = uint64(seed)
			f.Runs = append(f.Runs, Measure(hundred(step>>i), s))
			f.Goodputs = append(f.Goodputs, NewGoodput(float64((i+1)*(9+2*seed)), s))
			f.Sizings = append(f.Sizings, NewSizing(4>>i, s))
			s.Rate, s.Sweep = 2, true
			f.Runs = append(f.Runs, Measure(hundred(4*step>>i), s))
		}
	}
	return f
}

func written(t testing.TB, write func(io.Writer) error) string {
	t.Helper()
	var out strings.Builder
	if err := write(&out); err != nil {
		t.Fatal(err)
	}
	if bad := badCoordinate.FindString(out.String()); bad != "" {
		t.Errorf("the output has %s", bad)
	}
	return out.String()
}

func shown(t testing.TB, f File, options Options) string {
	t.Helper()
	return written(t, func(out io.Writer) error { return f.WriteTable(out, options) })
}

func htmlPage(t testing.TB, f File) string {
	t.Helper()
	return written(t, func(out io.Writer) error { return f.WriteHTML(out, Options{}) })
}

// svgPlot returns the image's text, which must be well-formed XML.
func svgPlot(t testing.TB, f File, plot string) string {
	t.Helper()
	decoder := xml.NewDecoder(strings.NewReader(written(t, func(out io.Writer) error { return f.WriteSVG(out, plot) })))
	var text strings.Builder
	for {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return text.String()
		} else if err != nil {
			t.Fatal(err)
		}
		if data, ok := token.(xml.CharData); ok {
			text.WriteString(string(data) + " ")
		}
	}
}

// wantAll ignores layout.
func wantAll(t *testing.T, text string, wants ...string) {
	t.Helper()
	flat := strings.Join(strings.Fields(text), " ")
	for _, want := range wants {
		if !strings.Contains(flat, want) {
			t.Errorf("no %q in\n%s", want, text)
		}
	}
}

func TestTable(t *testing.T) {
	wantAll(t, shown(t, sample(), Options{}),
		"Limits: 600 ms to the first token and 50 ms per output token.",
		"Goodput, mean of 2 seeds. Ratios are to a.", "a 10.0 ±10% base 1.01 b 20.0 ±10% 2.00× 0.505",
		"Workers needed for 1 requests/s", "b 2 ±0% 0.50×",
		"a 0.400 0.760 ±25% n/a base 20.0 20.0 n/a 0.600 0.960 n/a",
		"b 0.200 0.380 ±25% n/a 0.50×",
		"a 80.0% ±20.0 40.0% ±0.0 50.0% 0.992 10.9 base 10.1",
		"8 GPUs at 4.5 a GPU-hour")
}

func TestOptions(t *testing.T) {
	f := sample()
	wantAll(t, shown(t, f, Options{Baseline: "b", GPUHourCost: 9, GPUsPerWorker: 4}),
		"Ratios are to b.", "0.760 ±25% n/a 2.00×", "a 10.0 ±10% 0.50× 4.04", "b 2 ±0% base 52,600")
	if f.Runs[0].GPUs != 8 {
		t.Error("showing a file changed it")
	}
	if err := f.WriteTable(io.Discard, Options{Baseline: "c"}); err == nil || !strings.Contains(err.Error(), "choose from a, b") {
		t.Errorf("an unknown baseline: %v", err)
	}
}

func TestOverview(t *testing.T) {
	f := sample()
	other := setup("a")
	other.Workload = "chat"
	f.Goodputs = append(f.Goodputs, NewGoodput(1, other))
	other.Name = "b"
	f.Goodputs = append(f.Goodputs, NewGoodput(8, other))
	other.Name = "c"
	f.Goodputs = append(f.Goodputs, NewGoodput(100, other))
	wantAll(t, shown(t, f, Options{}), "a 10.0 1.00 base b 20.0 8.00 4.00× c n/a 100 n/a")
	wantAll(t, htmlPage(t, f), "Goodput by workload", "<td>4.00×</td>")
}

func TestEveryOutputSaysHowRealItIs(t *testing.T) {
	for kind, want := range map[Kind]string{
		Simulated: "Simulated in virtual time", SimulatedWorkers: "Replayed on simulated workers", Real: "Measured on real workers",
	} {
		s := setup("a")
		s.Kind = kind
		f := File{Runs: []Run{Measure(hundred(step), s)}}
		for _, text := range []string{shown(t, f, Options{}), htmlPage(t, f), svgPlot(t, f, "")} {
			wantAll(t, text, want)
		}
	}
	replayed := setup("a")
	replayed.Kind = Real
	mixed := File{Runs: []Run{Measure(hundred(step), setup("a")), Measure(hundred(step), replayed)}}
	wantAll(t, shown(t, mixed, Options{}), "a (simulated) 0.400", "a (real) 0.400")
	if err := (File{Runs: []Run{Measure(nil, Setup{Name: "a", Workload: "w"})}}).WriteJSON(io.Discard); err == nil {
		t.Error("a run of no kind was stored")
	}
}

func TestTroubleIsShown(t *testing.T) {
	f := File{Runs: []Run{
		Measure(hundred(step), setup("clean")),
		Measure(failing(10), setup("failing")),
		Measure(failing(100), setup("dead")),
		Measure(nil, setup("unused")),
		Measure(changed(hundred(step), func(_ int, r *replay.Result) { r.Lag = time.Second }), setup("late")),
		Measure(changed(hundred(step), func(_ int, r *replay.Result) { r.CacheReported, r.Worker = false, "" }), setup("silent")),
	}}
	for _, text := range []string{shown(t, f, Options{}), htmlPage(t, f), svgPlot(t, f, "")} {
		wantAll(t, text,
			"failing: 10 of 100 requests failed (status 503: 10)", "unused: no requests were sent",
			"late: the test rig could not keep up (5% of requests left over 1 s late)", "silent: the server reported no cached tokens")
	}
	wantAll(t, shown(t, f, Options{}), "failing ! 0.480 failed failed n/a", "late ! 0.400 0.760 n/a n/a", "silent ! 75.0% n/a")
	wantAll(t, htmlPage(t, f), "× marks a percentile among failed requests", "Not reported by dead, unused, silent.")
}

func TestTroubleInASweepIsShown(t *testing.T) {
	f, s := sample(), setup("a")
	s.Rate, s.Sweep = 3, true
	f.Runs = append(f.Runs, Measure(failing(1), s))
	s.Rate = 4
	f.Runs = append(f.Runs, Measure(changed(hundred(step), func(_ int, r *replay.Result) { r.Lag = time.Second }), s))
	for _, text := range []string{htmlPage(t, f), svgPlot(t, f, "first-token-by-load")} {
		wantAll(t, text, "a: requests failed at 3 requests/s", "! marks a run in which the test rig could not keep up")
	}
}

func TestNamesStayText(t *testing.T) {
	const name = "</style><script>\"&\x1b[2J\r\n\u202e\u009b\ufffe"
	const spelledOut = `</style><script>"&\x1b[2J\r\n\u202e\u009b\ufffe`
	s := setup(name)
	s.Workload = name
	run := Measure(failing(1), s)
	run.Source, run.Failures = name, map[string]int{name: 1}
	f := File{Title: name, Notes: []string{name}, Warnings: []string{name}, Runs: []Run{run, Measure(hundred(step), setup("b"))}}

	table, page, plot := shown(t, f, Options{}), htmlPage(t, f), svgPlot(t, f, "")
	for _, text := range []string{table, page, plot} {
		if i := strings.IndexFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }); i >= 0 {
			t.Errorf("a control character at %q", text[max(i-20, 0):i+1])
		}
	}
	wantAll(t, table, spelledOut)
	wantAll(t, plot, spelledOut)
	wantAll(t, page, `&lt;/style&gt;&lt;script&gt;&#34;&amp;\x1b`)
	if strings.Contains(page, "<script") {
		t.Error("a name became markup")
	}
}

func TestThePageLoadsNothing(t *testing.T) {
	page := htmlPage(t, sample())
	if outside := regexp.MustCompile(`<script|src=|url\(|@import|://|href="[^#d]`).FindString(page); outside != "" {
		t.Errorf("the page has %s", outside)
	}
	if plots := strings.Count(page, "<figure>"); plots != 10 {
		t.Errorf("the page has %d plots, want 10", plots)
	}
}

func TestTableFitsATerminal(t *testing.T) {
	var f File
	for i := range 24 {
		s := setup(strings.Repeat("路由", i%12) + fmt.Sprint(i%12))
		s.Seed = uint64(i / 12)
		f.Runs = append(f.Runs, Measure(hundred(step<<(i/2)), s), Measure(failing(4*i), s))
	}
	for line := range strings.Lines(shown(t, f, Options{})) {
		if width := columns(strings.TrimSuffix(line, "\n")); width > terminalColumns {
			t.Errorf("%d columns: %s", width, line)
		}
	}
}

func TestOnePlot(t *testing.T) {
	for plot, want := range map[string]string{
		"first-token-by-load":   "a: 3.04 s at 2",
		"within-limits-by-load": "a: 80% at 1",
		"per-token":             "Dotted: the limit, 50 ms.",
		"end-to-end":            "a: 208 ms at p1",
		"hit-rate":              "b: 40% at 49.5",
		"worker-requests":       "a: 75 at 1 a: 25 at 2 a: 0 at 3 a: 0 at 4",
		"worker-prefill":        "a: 45.4k at 1",
		"first-token":           "At 1 requests/s, mean of 2 seeds",
	} {
		wantAll(t, svgPlot(t, sample(), plot), want)
	}
	for want, f := range map[string]File{
		"it has " + strings.Join(PlotNames(), ", "): sample(),
		"the results have rag, 4 workers":           {Goodputs: sample().Goodputs},
	} {
		if err := f.WriteSVG(io.Discard, "pie"); err == nil || !strings.HasSuffix(err.Error(), want) {
			t.Errorf("WriteSVG = %v, want %q", err, want)
		}
	}
}

func TestAxesHoldTheirValues(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values := collect(rapid.SliceOfN(rapid.Float64Range(-6, 5), 1, 3).Draw(t, "powers"), func(power float64) float64 { return math.Pow(10, power) })
		for _, a := range []axis{timeAxis(values), linearAxis(slices.Max(values), short)} {
			if len(a.ticks) < 2 || len(a.ticks) > 11 || len(distinct(collect(a.ticks, a.format))) < len(a.ticks) {
				t.Fatalf("ticks = %v", collect(a.ticks, a.format))
			}
			for _, value := range values {
				if place := a.place(value); !(place >= 0 && place < 1.000001) {
					t.Fatalf("%v is at %v on %v", value, place, a.ticks)
				}
			}
		}
	})
}

func TestNumbers(t *testing.T) {
	for want, got := range map[string]string{
		"10.0": number(9.996), "0.0123": number(0.01234), "1,234,568": number(1234567.8), "0": number(0),
		"2.5": short(2.5), "100": short(100), "99.9%": percent(0.99999), "100.0%": percent(1), "0.004×": times(0.004), "<0.001×": times(0.0001),
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestWhatCouldNotBeWorkedOutIsSaid(t *testing.T) {
	s := setup("a")
	s.Workers, s.GPUs = 0, 0
	f := File{Runs: []Run{Measure(changed(hundred(step), func(_ int, r *replay.Result) { r.OutputTokens = 0 }), s)}}
	wantAll(t, shown(t, f, Options{GPUHourCost: 2, GPUsPerWorker: 2}), "the limit per token was not checked", "no cost unless its GPUs are known")
}

func TestAMergedWarningNamesItsFile(t *testing.T) {
	whole := File{Runs: []Run{Measure(hundred(step), setup("a"))}}
	cut := File{Runs: whole.Runs, Warnings: []string{"Interrupted."}}
	wantAll(t, shown(t, merge([]string{"before", "after"}, whole, cut), Options{}), "after: Interrupted.")
}

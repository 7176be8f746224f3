package report

import (
	"regexp"
	"strings"
	"testing"
	"time"
)

// sized has, for each of OurName, RivalName and TunedRivalName in turn, the workers needed on each seed.
func sized(price float64, workers ...[]int) (f File) {
	for i, seeds := range workers {
		for seed, needed := range seeds {
			s := setup([]string{OurName, RivalName, TunedRivalName}[i])
			s.Workload, s.Rate, s.Seed, s.GPUs, s.GPUHourCost = "day.jsonl", 40, uint64(seed), 2*needed, price
			sizing := NewSizing(needed, s)
			sizing.MostTried = 48
			f.Sizings = append(f.Sizings, sizing)
		}
	}
	return f
}

func TestTheSaving(t *testing.T) {
	// A worker costs 2 × 2.5 × 730 = 3,650 a month.
	for want, f := range map[string]File{
		"At 40 requests/s, day.jsonl needs 10 workers with warmpath and 14 with sglang_router's rule, " +
			"so warmpath saves 14,600 a month (range: 3,650 to 21,900).": sized(2.5, []int{10, 11, 10}, []int{15, 13, 14}),
		"so warmpath saves nothing (range: −3,650 to 3,650).":                  sized(2.5, []int{9, 9}, []int{9, 9}),
		"saves nothing: it costs 3,650 a month more (range: −7,300 to 3,650).": sized(2.5, []int{9, 9, 9}, []int{8, 9, 8}),
		"so warmpath saves 3 of them (range: 2 to 4).":                         sized(0, []int{9}, []int{12}),
		"saves 3,650 a month (range: nothing to an unknown amount).":           sized(2.5, []int{9, 9, 9}, []int{10, 0, 10}),
		"and 1 with sglang_router's rule, so warmpath saves nothing.":          sized(2.5, []int{1, 1}, []int{1, 1}),
		"rule misses the limits on every fleet tried, up to 48 workers, so there is no saving to put a figure on. " +
			"With tuned flags that rule misses": sized(2.5, []int{10}, []int{0}, []int{0}),
		"and 11 with sglang_router's rule on tuned flags, so warmpath saves 3,650 a month (range: nothing to 7,300). " +
			"With default flags that rule misses the limits": sized(2.5, []int{10}, []int{0}, []int{11}),
		"and 10 with sglang_router's rule on tuned flags, so warmpath saves nothing (range: −3,650 to 3,650). " +
			"With default flags that rule needs 14, and warmpath saves 14,600": sized(2.5, []int{10}, []int{14}, []int{10}),
		"and 11 with sglang_router's rule, so warmpath saves 3,650 a month (range: nothing to 7,300). " +
			"With tuned flags that rule needs 14": sized(2.5, []int{10}, []int{11}, []int{14}),
	} {
		wantAll(t, shown(t, f, Options{}), want)
		_, body, _ := strings.Cut(strings.ReplaceAll(htmlPage(t, f), "&#39;", "'"), "</h1>\n")
		opening, _, _ := strings.Cut(body, "\n")
		wantAll(t, opening, want)
	}

	f := sized(2.5, []int{9}, []int{10})
	wantAll(t, shown(t, f, Options{GPUHourCost: 1, GPUsPerWorker: 8}), "saves 5,840 a month")
	f.Sizings[0].NoPrefixes = true
	wantAll(t, shown(t, f, Options{}), "no prefixes, so this compares only how load is balanced")
}

func TestTheWinnerIsNamed(t *testing.T) {
	goodputs := func(rates ...[]float64) (f File) {
		for i, seeds := range rates {
			for seed, rate := range seeds {
				s := setup(string(rune('a' + i)))
				s.Seed = uint64(seed)
				f.Goodputs = append(f.Goodputs, NewGoodput(rate, s))
			}
		}
		return f
	}
	runs := func(requests int, steps ...time.Duration) (f File) {
		for i, step := range steps {
			f.Runs = append(f.Runs, Measure(hundred(step)[:requests], setup(string(rune('a'+i)))))
		}
		return f
	}
	for want, f := range map[string]File{
		"b wins, with the highest goodput: 12.0 requests/s, against 10.0 for a.":    goodputs([]float64{10}, []float64{12}, []float64{3}),
		"b and a tie for the highest goodput: 10.1 requests/s, against 3.00 for c.": goodputs([]float64{10}, []float64{10.1}, []float64{3}),
		"there is no clear winner": goodputs([]float64{9, 11}, []float64{10, 13}),
		"b wins, with the most requests within the limits: 100.0%, against 60.0% for a.":   runs(100, 10*time.Millisecond, time.Millisecond),
		"a wins, with the shortest p95 time to first token: 0.095 s, against 0.190 for b.": runs(100, time.Millisecond, 2*time.Millisecond),
		"too few requests to name a winner":                                                runs(99, 10*time.Millisecond, time.Millisecond),
	} {
		wantAll(t, shown(t, f, Options{}), want)
	}

	page := htmlPage(t, goodputs([]float64{10}, []float64{12}))
	if !strings.Contains(page, "<mark>12.0</mark>") || strings.Contains(page, "<mark>10.0</mark>") {
		t.Errorf("12.0 should be marked, and 10.0 not:\n%s", page)
	}
}

func TestNoTwoColumnsHaveOneHeading(t *testing.T) {
	c, err := compare(sample(), Options{})
	if err != nil {
		t.Fatal(err)
	}
	seen := map[heading]bool{}
	for _, s := range c.sections {
		for _, b := range append(c.searchBlocks(s), collect(s.tableRuns(), c.runBlock)...) {
			for _, table := range b.Tables {
				for _, h := range table.Columns {
					if seen[h] {
						t.Errorf("%v heads two columns", h)
					}
					seen[h] = true
				}
			}
		}
	}
}

func TestAHandfulOfRequestsGivesNoPercentile(t *testing.T) {
	for requests, want := range map[int]string{9: `a n/a n/a n/a`, 10: `a 0.005 n/a n/a`, 100: `a 0.050 0.095 n/a`} {
		f := File{Runs: []Run{Measure(hundred(time.Millisecond)[:requests], setup("a"))}}
		wantAll(t, shown(t, f, Options{}), want, "With too few requests a figure reads n/a")
		if tip := regexp.MustCompile(`<title>a: [^<]* at p9[6-9]`).FindString(htmlPage(t, f)); tip != "" {
			t.Errorf("%d requests are plotted as far as %q", requests, tip)
		}
		if run := f.Supported().Runs[0]; run.RequestsPerSecond.Known() != (requests >= 20) || !f.Runs[0].FirstToken.P99.Known() {
			t.Errorf("%d requests have a throughput of %v, or the file was changed", requests, run.RequestsPerSecond)
		}
	}
}

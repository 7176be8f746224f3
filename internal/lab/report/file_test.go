package report

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

// fixture is what version 1 wrote. It must never be rewritten: users have files like it.
const fixture = "testdata/version1.json"

func stored(t testing.TB, f File) string {
	t.Helper()
	var out strings.Builder
	if err := f.WriteJSON(&out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func saved(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func fixtureText(t testing.TB) string {
	t.Helper()
	data, err := os.ReadFile(fixture)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestVersion1StillOpens(t *testing.T) {
	f, err := Read(fixture)
	if err != nil {
		t.Fatal(err)
	}
	if f.Version != 1 || len(f.Runs) != 2 || f.Goodputs[0].RequestsPerSecond != 2.5 || f.Sizings[0].WorkersNeeded != 3 {
		t.Fatalf("file = %+v", f)
	}
	clean, troubled := f.Runs[0], f.Runs[1]
	if clean.FirstToken.P95 != 0.76 || clean.FirstToken.Curve[slices.Index(curvePercents, 95)] != 0.76 || clean.HitRate != 0.4 ||
		clean.CostPerRequest() != 0.01 || clean.Load.Requests[0] != 75 || clean.Kind != Simulated {
		t.Errorf("first run = %+v", clean)
	}
	if troubled.FirstToken.P99 != failed || troubled.PooledHitRate.Known() || !troubled.Behind || troubled.Failures["status 503"] != 3 {
		t.Errorf("second run = %+v", troubled)
	}
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	clean := stored(t, sample())
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string]string{
		"clean":       clean,
		"BOM, CRLF":   "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"blank lines": "\n" + strings.ReplaceAll(clean, "\n", "\n\n"),
		"UTF-16":      utf16,
		"a new field": strings.Replace(clean, `"seed"`, `"later": [1], "seed"`, 1),
	} {
		f, err := Read(saved(t, "results.json", content))
		if err != nil || stored(t, f) != clean {
			t.Errorf("%s: read differently; error %v", name, err)
		}
	}
}

func TestBadFilesNameTheCause(t *testing.T) {
	edit := func(from, to string) string { return strings.Replace(fixtureText(t), from, to, 1) }
	for _, test := range []struct{ content, want string }{
		{" \n", "empty"},
		{"<!doctype html>", "line 1: invalid character"},
		{"{\n\"format\": 1,\n?", "line 3"},
		{fixtureText(t)[:500], "unexpected end"},
		{`[1]`, "not a results file"},
		{`{"version": 1}`, "not a results file"},
		{`{"format": "warmpath-results", "version": 2, "runs": "elsewhere"}`, "has version 2, and this warmpath reads up to version 1"},
		{`{"format": "warmpath-results"}`, `"version" is not a number`},
		{`{"format": "warmpath-results", "version": 1}`, "no results"},
		{edit(`"requests": 100`, `"requests": "many"`), `requests" cannot be a JSON string`},
		{edit(`"simulated"`, `"guessed"`), `result 1 ("a" on "rag"): its kind is "guessed"`},
		{edit(`"p95": 0.76`, `"p95": -1`), "a time is -1"},
		{edit(`"within_limits": 0.75`, `"within_limits": 75`), "within the limits is 75"},
		{edit(`"workers": 4`, `"workers": 2000000000`), "number of workers"},
		{edit(`[0.008,`, `[`), "21 points"},
	} {
		path := saved(t, "bad.json", test.content)
		if _, err := Read(path); err == nil || !strings.HasPrefix(err.Error(), path+": ") || !strings.Contains(err.Error(), test.want) {
			t.Errorf("error = %v, want the path and %q", err, test.want)
		}
	}
}

func TestAMissingFigureIsNotZero(t *testing.T) {
	f, err := parse([]byte(strings.Replace(fixtureText(t), `"p95": 0.76,`, "", 1)))
	if err != nil || f.Runs[0].FirstToken.P95.Known() {
		t.Errorf("file = %+v, error %v", f, err)
	}
}

func TestNoSecretIsStored(t *testing.T) {
	for url, want := range map[string]string{
		"http://me:secret@host:1/v1?key=secret#secret": "http://host:1/v1",
		"new at https://secret@host today":             "new at https://host today",
		"http://me:secret@secret/x@host":               "http://host",
		"http://host?user=me@secret":                   "http://",
		"threshold@0.5?":                               "threshold@0.5?",
	} {
		f := File{Title: url, Notes: []string{url}, Runs: []Run{Measure(failing(3), setup(url))}}
		text := stored(t, f) + shown(t, f, Options{}) + htmlPage(t, f) + svgPlot(t, f, "")
		if f.Runs[0].Name != want || strings.Contains(text, "secret") || strings.Contains(text, "http://a") {
			t.Errorf("%s became %s, in\n%s", url, f.Runs[0].Name, stored(t, f))
		}
	}
}

func TestMergeWarnsOfUnequalRuns(t *testing.T) {
	file := func(change func(*Setup)) File {
		s := setup("a")
		s.Sessions = []replay.Session{{Turns: []replay.Turn{{OutputTokens: 1}}}}
		change(&s)
		return File{Runs: []Run{Measure(hundred(step), s)}}
	}
	for want, change := range map[string]func(*Setup){
		"": func(*Setup) {},
		"The seeds for rag differ: 1 in old; 2 in new.":                       func(s *Setup) { s.Seed = 2 },
		"The rates for rag differ: 1/s in old; 1.5/s in new.":                 func(s *Setup) { s.Rate = 1.5 },
		"The workloads differ: rag in old; chat in new.":                      func(s *Setup) { s.Workload = "chat" },
		"The fleets for rag differ: 4 workers in old; 1 worker in new.":       func(s *Setup) { s.Workers = 1 },
		"The traffic for rag differs: old and new played different requests.": func(s *Setup) { s.Sessions[0].Turns[0].OutputTokens++ },

		"The kinds of run for rag differ: simulated in virtual time in old; measured on real workers in new.": func(s *Setup) { s.Kind = Real },
	} {
		merged := merge([]string{"old", "new"}, file(func(*Setup) {}), file(change))
		if got := strings.Join(merged.Warnings, " "); got != want {
			t.Errorf("warnings = %q, want %q", got, want)
		}
		wantAll(t, shown(t, merged, Options{}), want)
		wantAll(t, htmlPage(t, merged), want)
	}
}

func TestBeforeAndAfter(t *testing.T) {
	before := File{Runs: []Run{Measure(hundred(step), setup("a")), Measure(hundred(step/2), setup("b"))}}
	after := File{Runs: []Run{Measure(hundred(step/2), setup("a")), Measure(hundred(step/8), setup("b"))}}
	path := saved(t, "before.json", stored(t, before))
	merged, err := ReadAll(path, saved(t, "after.json", stored(t, after)))
	if err != nil {
		t.Fatal(err)
	}
	wantAll(t, shown(t, merged, Options{}), "Ratios are to each contender's first row.",
		"a (after) 0.200 0.380 n/a 0.50×", "b (before) 0.200 0.380 n/a base", "b (after) 0.050 0.095 n/a 0.25×")

	twice, err := ReadAll(path, path)
	if err != nil || twice.Runs[0].Source == twice.Runs[2].Source {
		t.Errorf("one file read twice: %+v, error %v", twice.Runs, err)
	}
}

func FuzzAnyFileThatReadsCanBeShown(f *testing.F) {
	f.Add([]byte(fixtureText(f)))
	f.Add([]byte(`{"format":"warmpath-results","version":1,"runs":[{"name":"a","workload":"w","kind":"real"}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := parse(data)
		if err != nil {
			return
		}
		var page bytes.Buffer
		for _, err := range []error{file.WriteJSON(io.Discard), file.WriteTable(io.Discard, Options{}), file.WriteHTML(&page, Options{})} {
			if err != nil {
				t.Fatal(err)
			}
		}
		if bad := badCoordinate.Find(page.Bytes()); bad != nil {
			t.Fatalf("the page has %s", bad)
		}
	})
}

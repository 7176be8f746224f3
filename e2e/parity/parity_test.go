//go:build unix

package parity

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
)

var (
	peerProgram     = flag.String("sglang-router", "", "the sglang-router command of release 0.3.2")
	warmpathProgram = flag.String("warmpath", "", "the warmpath binary")
)

func TestParity(t *testing.T) {
	if *peerProgram == "" || *warmpathProgram == "" {
		t.Skip("This needs sglang_router; e2e/parity/run installs it and runs the test.")
	}
	modelPath := workertest.WriteTokenizer(t)
	var mismatches []mismatch
	compared := 0
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			var workers []*worker
			for _, kind := range s.workers {
				workers = append(workers, startWorker(t, kind, modelPath))
			}
			theirs, ours := s.play(t, *peerProgram, workers), s.play(t, *warmpathProgram, workers)
			if theirs == nil || ours == nil {
				return
			}
			compared++
			found := compare(theirs, ours)
			t.Logf("%d facts of sglang_router's and %d of warmpath's; %d mismatches.", len(theirs), len(ours), len(found))
			for _, seen := range found {
				seen.call = s.name + ": " + seen.call
				mismatches = append(mismatches, seen)
				if !isListed(seen) {
					t.Errorf("Not listed (call, aspect, sglang_router, warmpath): %v", seen)
				}
			}
		})
	}
	if compared < len(scenarios) {
		return
	}
	for _, d := range differences {
		for _, listed := range d.seenAs {
			for _, pattern := range listed.each() {
				if !slices.ContainsFunc(mismatches, pattern.covers) {
					t.Errorf("%q lists %v, which no longer occurs.", d.name, pattern)
				}
			}
		}
	}
}

func isListed(seen mismatch) bool {
	return slices.ContainsFunc(differences, func(d difference) bool {
		return slices.ContainsFunc(d.seenAs, func(listed mismatch) bool { return listed.covers(seen) })
	})
}

// play returns nil if the scenario did not reach its end.
func (s scenario) play(t *testing.T, program string, workers []*worker) (found facts) {
	r := &router{isWarmpath: program == *warmpathProgram, workers: workers, key: s.key, facts: facts{}}
	name := "sglang_router"
	if r.isWarmpath {
		name = "warmpath"
	}
	flags := strings.Fields(s.flags)
	for i, word := range flags {
		if len(word) == 2 && word[0] == 'W' {
			flags[i] = workers[word[1]-'1'].URL
		}
	}
	t.Run(name, func(t *testing.T) {
		r.t = t
		r.start(program, flags)
		r.awaitWorkers(s.listed)
		s.calls(r)
		found = r.facts
	})
	return found
}

// The page's tables of tested differences must be the test's own, row for row.
func TestMigrationPageHasEachDifference(t *testing.T) {
	page, err := os.ReadFile("../../docs/reference/sglang-router.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "\n## Differences over HTTP\n")
	section, _, _ = strings.Cut(section, "\n## ")
	reasons := map[string]string{}
	for line := range strings.Lines(section) {
		if cells := strings.Split(strings.Trim(line, "| \r\n"), " | "); len(cells) == 4 && cells[3] != "Why" {
			reasons[cells[0]] = cells[3]
		}
	}
	for _, d := range differences {
		if reasons[d.name] != d.reason {
			t.Errorf("docs/reference/sglang-router.md needs the row: | %s | … | … | %s |", d.name, d.reason)
		}
		delete(reasons, d.name)
	}
	for name := range reasons {
		t.Errorf("docs/reference/sglang-router.md has the row %q, which the table of differences lacks.", name)
	}
}

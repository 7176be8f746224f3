package doctest

import (
	"os"
	"path/filepath"
	"testing"
)

type errorCounter struct {
	testing.TB
	errors int
}

func (c *errorCounter) Errorf(string, ...any) { c.errors++ }

func TestAStaleBlockFailsUntilItIsUpdated(t *testing.T) {
	page := func(block string) string {
		return "Before\n<!-- begin generated a -->\n\n" + block + "\n\n<!-- end generated a -->\nAfter\n"
	}
	path := filepath.Join(t.TempDir(), "page.md")
	if err := os.WriteFile(path, []byte(page("old")), 0o600); err != nil {
		t.Fatal(err)
	}
	for i, step := range []struct {
		update bool
		errors int
		block  string
	}{{false, 1, "old"}, {true, 0, "new"}, {false, 0, "new"}} {
		*update = step.update
		counter := &errorCounter{TB: t}
		Block(counter, path, "a", "new\n")
		if got, err := os.ReadFile(path); err != nil || string(got) != page(step.block) || counter.errors != step.errors {
			t.Errorf("step %d: %d errors, %v, and the page is\n%s", i, counter.errors, err, got)
		}
	}
}

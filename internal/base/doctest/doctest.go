// Package doctest checks that the generated blocks in the docs are current.
// A page marks a block with two lines:
//
//	<!-- begin generated NAME -->
//	<!-- end generated NAME -->
package doctest

import (
	"flag"
	"os"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the generated blocks in the docs")

// Block fails the test unless the named block of the page at path holds want.
// Under go test -update it rewrites the block instead.
func Block(t testing.TB, path, name, want string) {
	t.Helper()
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	begin, end := "<!-- begin generated "+name+" -->\n", "<!-- end generated "+name+" -->"
	before, rest, _ := strings.Cut(string(page), begin)
	got, after, found := strings.Cut(rest, end)
	want = "\n" + strings.TrimSpace(want) + "\n\n"
	switch {
	case !found:
		t.Fatalf("%s needs the lines\n%s%s", path, begin, end)
	case got == want:
	case !*update:
		t.Errorf("%s: the block %q is out of date; in this test's package, run go test -run %s -update", path, name, t.Name())
	default:
		if err := os.WriteFile(path, []byte(before+begin+want+end+after), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

// Package harness is what the benchmark suites share: flags, stored results,
// tables, parallel jobs, workloads, and routers and workers on loopback.
// A suite only says what it measures.
package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"

	"github.com/warmpath/warmpath/internal/cli/flags"
)

// WorkDir holds binaries, logs, profiles and results that are not published.
const WorkDir = ".cache/bench"

// A Suite holds its settings and its results. Its exported fields are the
// results, and are stored as JSON, unless it is a [Codec].
type Suite interface {
	// Declare adds the suite's own flags.
	Declare(*flags.Set)
	// Measure fills in the results. The file is saved when it returns nil.
	Measure(context.Context, *File) error
	// Print writes the results as tables.
	Print(*Page)
}

// A Merger is a suite that adds what it measures to its stored results.
type Merger interface {
	// Selectors names the flags that choose what is measured, and change no figure.
	Selectors() []string
}

// ErrMissed is returned, after the tables, if the suite missed a target that it requires.
var ErrMissed = errors.New("a target was missed")

// Run measures a suite, or reads its stored results, and prints them.
func Run(ctx context.Context, name, summary string, suite Suite, args []string, stdout io.Writer) error {
	var output, show string
	fs := flags.New("bench/run "+name, summary+". Tables go to stdout and progress to stderr. Paths start at the root of the repository.")
	suite.Declare(fs)
	fs.Group("Results")
	fs.String(&output, "output", "Where to store the results").Placeholder("FILE").
		DefaultText("in bench/results, or in " + WorkDir + " if a flag changes what is measured")
	fs.String(&show, "show", "Print stored results, and measure nothing").Placeholder("FILE")
	if err := fs.Parse(args, stdout); err != nil {
		return err
	}

	file := &File{path: cmp.Or(show, output, defaultPath(name, suite, fs)), suite: suite}
	var err error
	if show != "" {
		err = file.Load()
	} else {
		err = measure(ctx, file)
	}
	// A suite that saves as it goes has something to show even after a failure.
	if err != nil && !file.saved {
		return err
	}
	page := &Page{Writer: stdout}
	suite.Print(page)
	if err == nil && page.Missed {
		return ErrMissed
	}
	return err
}

func measure(ctx context.Context, file *File) error {
	if info, err := os.Stat(file.path); err == nil && info.IsDir() {
		return fmt.Errorf("--output: %s is a folder; name a file in it", file.path)
	}
	if _, merges := file.suite.(Merger); merges {
		if err := file.Load(); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	err := file.suite.Measure(ctx, file)
	if err == nil {
		err = file.Save()
	}
	if file.saved {
		Logf("Results are in %s", file.path)
	}
	return err
}

// neutralFlags do not change what is measured.
var neutralFlags = []string{"worker-urls", "tokenizer-path", "resume", "again", "parallel", "speed-factor", "budget-secs"}

// defaultPath keeps a trial from replacing the published results, or a trial of another kind.
func defaultPath(name string, suite Suite, fs *flags.Set) string {
	var selectors []string
	if merger, ok := suite.(Merger); ok {
		selectors = merger.Selectors()
	}
	var changes string
	for _, flag := range fs.All() {
		switch {
		case slices.Contains(selectors, flag.Name):
		case flag.Name == traceFlag && !fs.Given(traceFlag):
			changes += "-no-trace"
		case flag.Name != traceFlag && fs.Given(flag.Name) && !slices.Contains(neutralFlags, flag.Name):
			changes += "-" + flag.Name
		}
	}
	if changes == "" {
		return "bench/results/" + name + ".json"
	}
	return WorkDir + "/" + name + changes + ".json"
}

// A Pattern is the value of a flag that selects names. The empty one matches all.
type Pattern string

// Declare adds the flag.
func (p *Pattern) Declare(fs *flags.Set, name, help string) {
	fs.String((*string)(p), name, help).Placeholder("PATTERN").Check(func(text string) error {
		_, err := regexp.Compile(text)
		return err
	})
}

// Matches reports whether the pattern is found in name.
func (p Pattern) Matches(name string) bool { return regexp.MustCompile(string(p)).MatchString(name) }

// Logf reports progress.
func Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

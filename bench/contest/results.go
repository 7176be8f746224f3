package contest

import (
	"errors"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/lab/report"
)

// results are in the format of warmpath bench, and are saved as each run ends, from any goroutine.
type results struct {
	report.File
	resume      bool
	again, only harness.Pattern

	mu     sync.Mutex
	stored *harness.File
}

func (r *results) declare(fs *flags.Set) {
	r.only.Declare(fs, "only", "Run only the contenders whose names match")
	fs.Bool(&r.resume, "resume", "Keep the stored runs that kept up, and make the others")
	r.again.Declare(fs, "again", "With --resume, make the runs of matching contenders again")
}

func (r *results) ReadFile(path string) (err error) {
	r.File, err = report.Read(path)
	return err
}

func (r *results) open(stored *harness.File, title string) error {
	if r.resume {
		if err := stored.Load(); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	} else if r.again != "" {
		return errors.New("--again needs --resume")
	}
	r.Runs = slices.DeleteFunc(r.Runs, func(run report.Run) bool { return r.again != "" && r.again.Matches(run.Name) })
	r.stored, r.Title = stored, title
	return nil
}

func (r *results) index(c report.Case) int {
	return slices.IndexFunc(r.Runs, func(run report.Run) bool {
		return run.Name == c.Name && run.Workload == c.Workload && run.Clients == c.Clients && run.Seed == c.Seed
	})
}

// lacks reports whether a run is wanted, and was not made or did not keep up.
func (r *results) lacks(c report.Case) bool {
	i := r.index(c)
	return r.only.Matches(c.Name) && (i < 0 || r.Runs[i].Behind)
}

// note replaces any earlier note on the subject.
func (r *results) note(subject, text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Notes = slices.DeleteFunc(r.Notes, func(note string) bool { return strings.HasPrefix(note, subject+": ") })
	r.Notes = append(r.Notes, subject+": "+text)
	slices.Sort(r.Notes)
}

// add replaces any earlier attempts at the runs.
func (r *results) add(runs ...report.Run) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, run := range runs {
		if i := r.index(run.Case); i >= 0 {
			r.Runs[i] = run
		} else {
			r.Runs = append(r.Runs, run)
		}
	}
	return r.stored.Save()
}

func (r *results) printNotes(page *harness.Page) {
	page.Linef("")
	for _, note := range r.Notes {
		page.Linef("- %s", note)
	}
}

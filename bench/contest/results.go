//go:build linux

package main

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/warmpath/warmpath/internal/lab/report"
)

// results is the file that runs are added to, from any goroutine.
type results struct {
	path string
	mu   sync.Mutex
	file report.File
}

func openResults(o options, title string) (*results, error) {
	r := &results{path: o.output}
	if o.resume {
		var err error
		if r.file, err = report.Read(r.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	if o.again != "" {
		again := regexp.MustCompile(o.again) // the flag has checked it
		r.file.Runs = slices.DeleteFunc(r.file.Runs, func(run report.Run) bool { return again.MatchString(run.Name) })
	}
	r.file.Title = title
	return r, os.MkdirAll(filepath.Dir(r.path), 0o750)
}

func (r *results) index(name, workload string, seed uint64) int {
	return slices.IndexFunc(r.file.Runs, func(run report.Run) bool {
		return run.Name == name && run.Workload == workload && run.Seed == seed
	})
}

// has reports whether that run was made, and kept up.
func (r *results) has(name, workload string, seed uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := r.index(name, workload, seed)
	return i >= 0 && !r.file.Runs[i].Behind
}

// note replaces any earlier note on the subject.
func (r *results) note(subject, text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.file.Notes = slices.DeleteFunc(r.file.Notes, func(note string) bool { return strings.HasPrefix(note, subject+": ") })
	r.file.Notes = append(r.file.Notes, subject+": "+text)
	slices.Sort(r.file.Notes)
}

// add replaces any earlier attempt at the run, and saves the file in one step,
// so that an interruption leaves it whole.
func (r *results) add(run report.Run) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := r.index(run.Name, run.Workload, run.Seed); i >= 0 {
		r.file.Runs[i] = run
	} else {
		r.file.Runs = append(r.file.Runs, run)
	}
	var data bytes.Buffer
	if err := r.file.WriteJSON(&data); err != nil {
		return err
	}
	if err := os.WriteFile(r.path+".new", data.Bytes(), 0o644); err != nil {
		return err
	}
	return os.Rename(r.path+".new", r.path)
}

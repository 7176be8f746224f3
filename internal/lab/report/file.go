package report

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"

	"github.com/warmpath/warmpath/internal/base/text"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

// Version is the newest format that this release reads, and the one it writes.
// A new optional field needs no new version; a change of meaning does, and
// older files must still open.
const Version = 1

const (
	formatName = "warmpath-results"
	// A run takes about 3 KB, or 15 KB on 1,024 workers.
	maxFileBytes = 256 << 20
	maxWorkers   = 1 << 20
)

// File is a set of results. Contenders and workloads are shown in the order in
// which they first appear.
type File struct {
	// Version is set by Read. WriteJSON always writes the current one.
	Version  int       `json:"version"`
	Title    string    `json:"title,omitempty"`
	Runs     []Run     `json:"runs,omitempty"`
	Goodputs []Goodput `json:"goodputs,omitempty"`
	Sizings  []Sizing  `json:"sizings,omitempty"`
	// Notes are shown with the results, such as the hardware or the engine model.
	Notes []string `json:"notes,omitempty"`
	// Warnings are shown above the results. ReadAll adds to them.
	Warnings []string `json:"warnings,omitempty"`
}

// cases lists every result's Case, to be read or changed in place.
func (f *File) cases() []*Case {
	var cases []*Case
	for i := range f.Runs {
		cases = append(cases, &f.Runs[i].Case)
	}
	for i := range f.Goodputs {
		cases = append(cases, &f.Goodputs[i].Case)
	}
	for i := range f.Sizings {
		cases = append(cases, &f.Sizings[i].Case)
	}
	return cases
}

// redacted is a copy of f whose cases can be changed, and whose URLs have no credentials.
func (f File) redacted() File {
	f.Runs, f.Goodputs, f.Sizings = slices.Clone(f.Runs), slices.Clone(f.Goodputs), slices.Clone(f.Sizings)
	f.Title, f.Notes, f.Warnings = redact(f.Title), collect(f.Notes, redact), collect(f.Warnings, redact)
	for _, c := range f.cases() {
		c.Name, c.Workload = redact(c.Name), redact(c.Workload)
	}
	return f
}

// numberList matches an indented list of figures. No string holds a raw line break.
var numberList = regexp.MustCompile(`\[\n(?:\s*(?:[-+.\de]+|null|"failed"),?\n)+\s*\]`)

// WriteJSON writes the file that Read reads.
func (f File) WriteJSON(out io.Writer) error {
	f = f.redacted()
	if err := f.check(); err != nil {
		return err
	}
	f.Version = Version
	data, err := json.MarshalIndent(struct {
		Format string `json:"format"`
		File
	}{formatName, f}, "", " ")
	if err != nil {
		return err
	}
	data = numberList.ReplaceAllFunc(data, func(list []byte) []byte { return bytes.Join(bytes.Fields(list), nil) })
	_, err = out.Write(append(data, '\n'))
	return err
}

// Read reads a results file of this or any earlier version.
func Read(path string) (File, error) {
	in, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer in.Close()
	data, err := io.ReadAll(io.LimitReader(text.NewReader(in), maxFileBytes+1))
	if err != nil {
		return File{}, err
	}
	file, err := parse(data)
	if err != nil {
		return File{}, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

func parse(data []byte) (File, error) {
	const fix = "give a JSON results file that warmpath bench wrote"
	if len(data) > maxFileBytes {
		return File{}, fmt.Errorf("larger than %d MiB; %s", maxFileBytes>>20, fix)
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return File{}, errors.New("the file is empty; " + fix)
	}
	// A newer version may give any other field another shape.
	var header struct {
		Format  any `json:"format"`
		Version any `json:"version"`
	}
	err := json.Unmarshal(data, &header)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + bytes.Count(data[:min(max(int(syntax.Offset)-1, 0), len(data))], []byte("\n"))
		return File{}, fmt.Errorf("line %d: %w; %s", line, err, fix)
	}
	if err != nil || header.Format != formatName {
		return File{}, errors.New("not a results file; " + fix)
	}
	switch version, _ := header.Version.(float64); {
	case version > Version:
		return File{}, fmt.Errorf("the file has version %v, and this warmpath reads up to version %d; use a newer warmpath", version, Version)
	case version < 1:
		return File{}, errors.New(`"version" is not a number from 1 up; ` + fix)
	}

	var file File
	if err := json.Unmarshal(data, &file); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
			return File{}, fmt.Errorf("%q cannot be a JSON %s; %s", wrong.Field, wrong.Value, fix)
		}
		return File{}, fmt.Errorf("%w; %s", err, fix)
	}
	return file, file.check()
}

// check refuses what could not have been measured, so that what draws the
// results need not check them.
func (f *File) check() error {
	cases := f.cases()
	if len(cases) == 0 {
		return errors.New("there are no results")
	}
	figureErrors := slices.Concat(collect(f.Runs, checkRun),
		collect(f.Goodputs, func(g Goodput) error { return checkRange("the goodput", maxFigure, g.RequestsPerSecond) }),
		collect(f.Sizings, func(s Sizing) error { return checkRange("the number of workers", maxWorkers, s.WorkersNeeded) }))
	for i, c := range cases {
		if err := cmp.Or(c.check(), figureErrors[i]); err != nil {
			return fmt.Errorf("result %d (%q on %q): %w", i+1, c.Name, c.Workload, err)
		}
	}
	return nil
}

// maxFigure is far above any time, rate or count, and far below overflow.
const maxFigure = 1e15

func (c *Case) check() error {
	switch {
	case c.Name == "" || c.Workload == "":
		return errors.New("it needs a name and a workload")
	case c.Kind.label() == "":
		return fmt.Errorf("its kind is %q, not %s, %s or %s", c.Kind, Simulated, SimulatedWorkers, Real)
	}
	return errors.Join(
		checkRange("the number of workers or GPUs", maxWorkers, c.Workers, c.GPUs),
		checkRange("the number of clients", replay.MaxClients, c.Clients),
		checkRange("the goal's share", 1, c.GoalShare),
		checkRange("a rate, limit or cost", maxFigure, c.Rate, c.FirstTokenLimitSeconds, c.PerTokenLimitSeconds, c.GPUHourCost))
}

func checkRun(r Run) error {
	times := []Figure{r.Seconds, r.LongestFirstToken, r.LagP95Seconds, Figure(r.Timeline.StepSeconds)}
	for _, latency := range []*Latency{&r.FirstToken, &r.PerToken, &r.EndToEnd} {
		if points := len(latency.Curve); points != 0 && points != len(curvePercents) {
			return fmt.Errorf("a latency curve has %d points, not %d", points, len(curvePercents))
		}
		times = append(append(times, latency.P50, latency.P95, latency.P99), latency.Curve...)
	}
	return errors.Join(
		checkRange("the number of requests", maxFigure, Figure(r.Requests)),
		checkRange("the number of failures", float64(max(r.Requests, 0)), r.Failed),
		checkRange("a time", maxFigure, slices.DeleteFunc(times, func(time Figure) bool { return time == failed })...),
		checkRange("a throughput", maxFigure, r.RequestsPerSecond, r.OutputTokensPerSecond, r.SessionsPerHour),
		checkRange("the share held", 1, r.Held),
		checkRange("the share within the limits", 1, r.WithinLimits),
		// A faulty server can claim more cached tokens than a prompt has.
		checkRange("a hit rate", maxFigure, append([]Figure{r.HitRate, r.PooledHitRate}, r.Timeline.HitRate...)...),
		checkRange("a worker's load", maxFigure, slices.Concat(r.Load.Requests, r.Load.UncachedTokens)...))
}

// checkRange passes unknown figures.
func checkRange[T ~int | ~float64](what string, high float64, values ...T) error {
	for _, value := range values {
		if value < 0 || float64(value) > high {
			return fmt.Errorf("%s is %v, outside 0 to %g", what, value, high)
		}
	}
	return nil
}

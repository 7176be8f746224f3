package main

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/warmpath/warmpath/internal/bench/report"
	"github.com/warmpath/warmpath/internal/flags"
)

const standardOutput = "-"

// outputFlags say where results go and what a GPU costs.
type outputFlags struct {
	jsonPath, htmlPath string
	title              string
	options            report.Options
}

func (o *outputFlags) declare(fs *flags.Set) {
	fs.Group("Results")
	fs.String(&o.jsonPath, "json", "Save the results, for 'compare --results' or your own tools; - prints them").Placeholder("FILE")
	fs.String(&o.htmlPath, "html", "Write a report with plots, as one self-contained page").Placeholder("FILE")
	fs.String(&o.title, "title", "Heading of the results")
	fs.Float(&o.options.GPUHourCost, "gpu-hour-cost", "Price of one GPU for an hour, to show the cost of a request").Positive().Max(1e9).DefaultText("")
	fs.Int(&o.options.GPUsPerWorker, "gpus-per-worker", "GPUs that one worker takes").Range(1, 64).DefaultText("2 for the built-in engine model")
}

// gpusPerWorker is zero if unknown.
func (o *outputFlags) gpusPerWorker(builtInModel bool) (int, error) {
	const builtInGPUs = 2
	switch {
	case builtInModel:
		return cmp.Or(o.options.GPUsPerWorker, builtInGPUs), nil
	case o.options.GPUHourCost > 0 && o.options.GPUsPerWorker == 0:
		return 0, flags.Usagef("--gpu-hour-cost needs the size of a worker; add --gpus-per-worker")
	}
	return o.options.GPUsPerWorker, nil
}

// check finds out now, not after a long run, whether the files can be written.
func (o *outputFlags) check(inputs ...string) error {
	if o.jsonPath != "" && o.htmlPath != "" && sameFile(o.jsonPath, o.htmlPath) {
		return flags.Usagef("--json and --html name the same file; give each its own")
	}
	return cmp.Or(checkOutput("json", o.jsonPath, inputs...), checkOutput("html", o.htmlPath, inputs...))
}

// write tries every output, so that one that fails does not lose the results.
func (o *outputFlags) write(results report.File, stdout, stderr io.Writer) error {
	results.Title = cmp.Or(o.title, results.Title)
	table := stdout
	if o.jsonPath == standardOutput || o.htmlPath == standardOutput {
		table = stderr
	}
	// A closed pipe ends the process, so the table comes last.
	return cmp.Or(
		writeOutput("json", o.jsonPath, stdout, results.WriteJSON),
		writeOutput("html", o.htmlPath, stdout, func(out io.Writer) error { return results.WriteHTML(out, o.options) }),
		results.WriteTable(table, o.options))
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	if errA == nil && errB == nil {
		return os.SameFile(infoA, infoB)
	}
	a, errA = filepath.Abs(a)
	b, errB = filepath.Abs(b)
	return errA == nil && errB == nil && a == b
}

func checkOutput(flag, path string, inputs ...string) error {
	if path == "" || path == standardOutput {
		return nil
	}
	for _, input := range inputs {
		if input != "" && sameFile(path, input) {
			return flags.Usagef("--%s: %s is also an input, and would be lost; name another file", flag, flags.Quote(path))
		}
	}
	info, err := os.Stat(path)
	switch {
	case err == nil && info.IsDir():
		return flags.Usagef("--%s: %s is a folder; name a file in it", flag, flags.Quote(path))
	case err == nil && !info.Mode().IsRegular():
		return nil // Opening a pipe would wait for its reader.
	case err == nil && info.Mode().Perm()&0o200 == 0:
		return flags.Usagef("--%s: %s is read-only; name another file", flag, flags.Quote(path))
	case err == nil || errors.Is(err, fs.ErrNotExist):
		var probe *os.File
		if probe, _, err = createBeside(path); err == nil {
			return errors.Join(probe.Close(), os.Remove(probe.Name()))
		}
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	return flags.Usagef("--%s: cannot write %s: %w; name a file in a folder that exists and is writable", flag, flags.Quote(path), err)
}

// createBeside makes a new file in the folder of the one that path leads to.
func createBeside(path string) (file *os.File, target string, err error) {
	if target, err = filepath.EvalSymlinks(path); err != nil {
		target = path
	}
	name := filepath.Join(filepath.Dir(target), fmt.Sprintf(".warmpath-%s.tmp", rand.Text()))
	file, err = os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	return file, target, err
}

// writeOutput replaces a file only once its new contents are whole.
func writeOutput(flag, path string, stdout io.Writer, write func(io.Writer) error) error {
	switch path {
	case "":
		return nil
	case standardOutput:
		return write(stdout)
	}
	var contents bytes.Buffer
	err := write(&contents)
	if err == nil {
		err = replaceFile(path, contents.Bytes())
	}
	if err != nil {
		return fmt.Errorf("--%s: %w", flag, err)
	}
	return nil
}

func replaceFile(path string, contents []byte) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return os.WriteFile(path, contents, 0o666)
	}
	file, target, err := createBeside(path)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(contents)
	if err := cmp.Or(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), target)
}

package bench

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/lab/report"
)

const standardOutput = "-"

// outputFlags say where results go and what a GPU costs.
type outputFlags struct {
	jsonPath, htmlPath, svgPath string
	title, plot                 string
	options                     report.Options
}

func (o *outputFlags) declare(fs *flags.Set) {
	fs.Group("Results")
	fs.String(&o.jsonPath, "json", "Save the results, for 'compare --results' or your own tools; - prints them").Placeholder("FILE")
	fs.String(&o.htmlPath, "html", "Write a report with plots, as one self-contained page").Placeholder("FILE")
	fs.String(&o.svgPath, "svg", "Write one of the report's plots as an image, for the first workload").Placeholder("FILE")
	fs.String(&o.plot, "plot", "The plot for --svg").OneOf(report.PlotNames()...).Placeholder("NAME").DefaultText("the report's first")
	fs.String(&o.title, "title", "Heading of the results")
	fs.Float(&o.options.GPUHourCost, "gpu-hour-cost", "Price of one GPU for an hour, to show what requests or a fleet cost").Positive().Max(1e9).DefaultText("")
	fs.Int(&o.options.GPUsPerWorker, "gpus-per-worker", "GPUs that one worker takes").Range(1, 64).DefaultText("2 for the default engine model")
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

// An output is a file that a flag has asked for.
type output struct {
	flag, path string
	write      func(report.File, io.Writer) error
}

func (o *outputFlags) outputs() []output {
	return slices.DeleteFunc([]output{
		{"json", o.jsonPath, report.File.WriteJSON},
		{"html", o.htmlPath, func(f report.File, out io.Writer) error { return f.WriteHTML(out, o.options) }},
		{"svg", o.svgPath, func(f report.File, out io.Writer) error { return f.WriteSVG(out, o.plot) }},
	}, func(file output) bool { return file.path == "" })
}

// check finds out now, not after a long run, whether the files can be written.
func (o *outputFlags) check(inputs ...string) error {
	if o.plot != "" && o.svgPath == "" {
		return flags.Usagef("--plot chooses the image for --svg; add --svg FILE")
	}
	files := o.outputs()
	for i, file := range files {
		for _, earlier := range files[:i] {
			if sameFile(earlier.path, file.path) {
				return flags.Usagef("--%s and --%s name the same file; give each its own", earlier.flag, file.flag)
			}
		}
		if err := checkOutput(file.flag, file.path, inputs...); err != nil {
			return err
		}
	}
	return nil
}

// write tries every output, so that one that fails does not lose the results.
func (o *outputFlags) write(results report.File, stdout, stderr io.Writer) (err error) {
	results = results.Supported()
	results.Title = cmp.Or(o.title, results.Title)
	table := stdout
	for _, file := range o.outputs() {
		if file.path == standardOutput {
			table = stderr
		}
		err = cmp.Or(err, writeOutput(file.flag, file.path, stdout, func(out io.Writer) error { return file.write(results, out) }))
	}
	// A closed pipe ends the process, so the table comes last.
	return cmp.Or(err, results.WriteTable(table, o.options))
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
	if path == standardOutput {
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
		err = report.CheckFolderOf(path)
	}
	if err == nil {
		return nil
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	return flags.Usagef("--%s: cannot write %s: %w; name a file in a folder that exists and is writable", flag, flags.Quote(path), err)
}

// writeOutput replaces a file only once its new contents are whole.
func writeOutput(flag, path string, stdout io.Writer, write func(io.Writer) error) error {
	if path == standardOutput {
		return write(stdout)
	}
	var contents bytes.Buffer
	err := write(&contents)
	if err == nil {
		err = report.ReplaceFile(path, contents.Bytes())
	}
	if err != nil {
		return fmt.Errorf("--%s: %w", flag, err)
	}
	return nil
}

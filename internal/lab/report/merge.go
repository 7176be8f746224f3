package report

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// ReadAll reads results files and merges them, each labelled by its file's name.
func ReadAll(paths ...string) (File, error) {
	var files []File
	for _, path := range paths {
		file, err := Read(path)
		if err != nil {
			return File{}, err
		}
		files = append(files, file)
	}
	return merge(labels(paths), files...), nil
}

// labels tells paths apart by name, else by folder and name.
func labels(paths []string) []string {
	var names, folders []string
	for _, path := range paths {
		name := strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
		names = append(names, name)
		folders = append(folders, filepath.Join(filepath.Base(filepath.Dir(path)), name))
	}
	if len(distinct(names)) < len(names) {
		return folders
	}
	return names
}

// merge joins sets of results for a comparison, and warns of what makes it an
// unequal one. A contender that is in several is compared with itself in the first.
func merge(names []string, files ...File) File {
	if len(files) == 1 {
		return files[0]
	}
	merged := File{Version: Version}
	var labels []string
	for i, file := range files {
		label := names[i]
		for n := i + 1; label == "" || slices.Contains(labels, label); n++ {
			label = fmt.Sprintf("%s#%d", names[i], n)
		}
		labels = append(labels, label)
		file = file.redacted()
		for _, c := range file.cases() {
			c.Source = strings.TrimSuffix(label+"/"+c.Source, "/")
		}
		merged.Runs = append(merged.Runs, file.Runs...)
		merged.Goodputs = append(merged.Goodputs, file.Goodputs...)
		merged.Sizings = append(merged.Sizings, file.Sizings...)
		for _, note := range file.Notes {
			merged.Notes = append(merged.Notes, label+": "+note)
		}
		for _, warning := range file.Warnings {
			merged.Warnings = append(merged.Warnings, label+": "+warning)
		}
		if i > 0 {
			merged.Warnings = append(merged.Warnings, differences(labels[0], files[0].cases(), label, file.cases())...)
		}
	}
	return merged
}

// conditions are what two files must share for a fair comparison.
var conditions = []struct {
	name     string
	describe func(*Case) string // empty if the case does not say
}{
	{"kinds of run", func(c *Case) string { return c.Kind.label() }},
	{"fleets", func(c *Case) string { return unlessZero(c.Workers, count(c.Workers, "worker")) }},
	{"rates", func(c *Case) string { return unlessZero(c.Rate, fmt.Sprintf("%.6g/s", c.Rate)) }},
	{"closed loops", func(c *Case) string { return unlessZero(c.Clients, count(c.Clients, "client")) }},
	{"seeds", func(c *Case) string { return fmt.Sprint(c.Seed) }},
	{"limits", (*Case).limits},
	{"goals", (*Case).goalPercent},
}

func differences(firstLabel string, first []*Case, label string, other []*Case) []string {
	var warnings []string
	differ := func(what string, ours, theirs []string) {
		slices.SortFunc(ours, byLeadingNumber)
		slices.SortFunc(theirs, byLeadingNumber)
		if len(ours) > 0 && len(theirs) > 0 && !slices.Equal(ours, theirs) {
			warnings = append(warnings, fmt.Sprintf("The %s differ: %s in %s; %s in %s.",
				what, strings.Join(ours, ", "), firstLabel, strings.Join(theirs, ", "), label))
		}
	}
	workloadOf := func(c *Case) string { return c.Workload }
	workloads := describeAll(first, workloadOf)
	differ("workloads", workloads, describeAll(other, workloadOf))
	for _, workload := range workloads {
		same := func(c *Case) bool { return c.Workload == workload }
		ours, theirs := filter(first, same), filter(other, same)
		for _, condition := range conditions {
			differ(condition.name+" for "+workload, describeAll(ours, condition.describe), describeAll(theirs, condition.describe))
		}
		if trafficDiffers(ours, theirs) {
			warnings = append(warnings, fmt.Sprintf("The traffic for %s differs: %s and %s played different requests.", workload, firstLabel, label))
		}
	}
	return warnings
}

// byLeadingNumber puts "6/s" before "12/s".
func byLeadingNumber(a, b string) int {
	digits := func(text string) int { return len(text) - len(strings.TrimLeft(text, "0123456789")) }
	return cmp.Or(cmp.Compare(digits(a), digits(b)), cmp.Compare(a, b))
}

func describeAll(cases []*Case, describe func(*Case) string) []string {
	return slices.DeleteFunc(distinct(collect(cases, describe)), func(text string) bool { return text == "" })
}

// trafficDiffers looks only at runs whose other conditions agree, since those
// have warnings of their own.
func trafficDiffers(ours, theirs []*Case) bool {
	key := func(c *Case) Case { return Case{Workers: c.Workers, Rate: c.Rate, Clients: c.Clients, Seed: c.Seed} }
	played := map[Case]string{}
	for _, c := range ours {
		if c.Traffic != "" {
			played[key(c)] = c.Traffic
		}
	}
	return slices.ContainsFunc(theirs, func(c *Case) bool {
		traffic, found := played[key(c)]
		return found && c.Traffic != "" && c.Traffic != traffic
	})
}

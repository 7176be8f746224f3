package config

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/base/doctest"
)

// To regenerate the page: go test ./internal/cli/config -run Docs -update
func TestDocsListTheFlags(t *testing.T) {
	const page = "../../../docs/reference/flags.md"
	doctest.Block(t, page, "flags", flagTables())
	doctest.Block(t, page, "refused", refusedTable())
}

var flagName = regexp.MustCompile(`\B--[a-z][a-z-]*`)

// flagTables gives a table for each group of the help.
func flagTables() string {
	var tables strings.Builder
	group := ""
	for _, flag := range newSettings().flags.All() {
		if flag.Hidden {
			continue
		}
		if flag.Group != group {
			group = flag.Group
			fmt.Fprintf(&tables, "\n## %s\n\nFlag | Default | Meaning\n---|---|---\n", group)
		}
		usage := "`" + flag.Usage + "`"
		if reloads(flag.Name) {
			usage += "†"
		}
		cells := flag.Default + " | " + flag.Help
		fmt.Fprintf(&tables, "%s | %s\n", usage, flagName.ReplaceAllString(strings.TrimSpace(cells), "`$0`"))
	}
	return tables.String()
}

func refusedTable() string {
	table := "Flags | Why\n---|---\n"
	for _, missing := range missingFeatures {
		var names []string
		for _, name := range missing.names() {
			if !slices.ContainsFunc(missing.prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
				names = append(names, name)
			}
		}
		for _, prefix := range missing.prefixes {
			if strings.HasSuffix(prefix, "-") {
				prefix += "*"
			}
			names = append(names, prefix)
		}
		table += "`--" + strings.Join(names, "`, `--") + "` | " + missing.why + "\n"
	}
	return table
}

func TestTheManualsFileIsAccepted(t *testing.T) {
	page, err := os.ReadFile("../../../docs/reference/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	example := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(page)[1]
	if c := mustParseSources(t, "", nil, string(example)); len(c.Warnings) > 0 {
		t.Errorf("the warnings are %q", c.Warnings)
	}
}

// A comment such as "Zero means 512 MiB" is the one copy of a default that cannot read it.
func TestCommentsOnOptionsGiveTheRealDefaults(t *testing.T) {
	var source []byte
	for _, path := range []string{"router/options.go", "health/breaker.go", "health/monitor.go"} {
		file, err := os.ReadFile("../../../" + path)
		if err != nil {
			t.Fatal(err)
		}
		source = append(source, file...)
	}
	units := map[string]float64{"": 1, "MiB": 1 << 20, "ms": 1e6, "s": 1e9, "minutes": 60e9}
	claim := regexp.MustCompile(`Zero means (\d+(?:\.\d+)?) ?(\w*).*\n\t(\w+)`)
	s, checked := newSettings(), 0
	for _, options := range []any{s.router, s.router.Retry, s.router.Admission, s.router.Probe, s.router.Breaker, s.discovery.pods} {
		value := reflect.ValueOf(options)
		declaration := regexp.MustCompile(`(?s)\ntype ` + value.Type().Name() + ` struct.*?\n}`).Find(source)
		for _, match := range claim.FindAllStringSubmatch(strings.ReplaceAll(string(declaration), "\n\t//", ""), -1) {
			number, _ := strconv.ParseFloat(match[1], 64)
			if field := value.FieldByName(match[3]); field.Convert(reflect.TypeFor[float64]()).Float() != number*units[match[2]] {
				t.Errorf("%s.%s defaults to %v, but its comment says %s %s", value.Type(), match[3], field, match[1], match[2])
			}
			checked++
		}
	}
	if checked < 20 {
		t.Errorf("only %d comments were found", checked)
	}
}

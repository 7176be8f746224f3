package config

import (
	"fmt"
	"os"
	"regexp"
	"slices"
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
		if slices.Contains(reloadable, flag.Name) {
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

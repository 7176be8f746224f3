package telemetry_test

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/base/doctest"
	"github.com/warmpath/warmpath/internal/observe/telemetry"
)

// The manual's tables. A family is in the first whose pattern matches its name and labels.
var manualTables = []struct{ block, pattern string }{
	{"smg", `^smg_`},
	{"shared", `tenant|group|class_`},
	{"replicas", `nats|replica|other_requests|load_unreadable`},
	{"index", `token(s|_exact|_ids)|predict|index|tree_size|cache_event`},
	{"workers", `worker|_load$|discovery`},
	{"requests", ``},
}

// impliedKind is the rule that the manual gives in place of a column.
func impliedKind(name string) string {
	switch {
	case name == "smg_worker_retry_backoff_seconds":
		return "summary"
	case name == "sgl_router_waiting_prefill_seconds", name == "sgl_router_worker_removal_cost_seconds":
		return "gauge"
	case strings.HasSuffix(name, "_total"):
		return "counter"
	case strings.HasSuffix(name, "_seconds"):
		return "histogram"
	}
	return "gauge"
}

func TestMetricTablesAreCurrent(t *testing.T) {
	everyFamily(t) // some are declared with their first model
	families := telemetry.Declarations()
	slices.SortFunc(families, func(a, b telemetry.Declaration) int { return cmp.Compare(a.Name, b.Name) })

	// Families that differ only in name share a row.
	type row struct{ labels, help string }
	names, rows := map[row][]string{}, map[string][]row{}
	for _, f := range families {
		if f.Kind != impliedKind(f.Name) {
			t.Errorf("%s is a %s, but its name ends like that of a %s", f.Name, f.Kind, impliedKind(f.Name))
		}
		r := row{help: strings.TrimSuffix(f.Help, ".")}
		if len(f.Labels) > 0 {
			r.labels = "{" + strings.Join(f.Labels, ",") + "}"
		}
		for _, table := range manualTables {
			if names[r] == nil && regexp.MustCompile(table.pattern).MatchString(f.Name+r.labels) {
				rows[table.block] = append(rows[table.block], r)
				break
			}
		}
		names[r] = append(names[r], "`"+f.Name+r.labels+"`")
	}
	for _, table := range manualTables {
		text := "| Metric | Meaning |\n|---|---|\n"
		for _, r := range rows[table.block] {
			text += fmt.Sprintf("| %s | %s |\n", strings.Join(names[r], ", "), r.help)
		}
		doctest.Block(t, "../../../docs/reference/metrics.md", table.block, text)
	}
}

func TestEveryScrapedFamilyIsDeclared(t *testing.T) {
	scraped := regexp.MustCompile(`# TYPE ((?:sgl_router|smg)_\w+) (\w+)\n(.*)`).FindAllStringSubmatch(everyFamily(t), -1)
	declared := map[string]string{}
	for _, f := range telemetry.Declarations() {
		declared[f.Name] = fmt.Sprint(f.Kind, slices.Sorted(slices.Values(f.Labels)))
	}
	for _, family := range scraped {
		var labels []string
		for _, label := range regexp.MustCompile(`(\w+)="`).FindAllStringSubmatch(family[3], -1) {
			if label[1] != "le" && label[1] != "quantile" {
				labels = append(labels, label[1])
			}
		}
		if got := fmt.Sprint(family[2], labels); got != declared[family[1]] {
			t.Errorf("%s is scraped as %s, and declared as %q", family[1], got, declared[family[1]])
		}
		delete(declared, family[1])
	}
	for name := range declared {
		t.Errorf("%s is declared but has no series; observe it, or add a record that shows it to everyFamily", name)
	}
}

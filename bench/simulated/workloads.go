package simulated

import "slices"

const largeFleet = 64

// The sets of workloads.
const (
	mainSet    = "main" // the eleven that make the geometric mean
	extraSet   = "extra"
	heldOutSet = "held out"
)

var heldOutNames = []string{"coder", "summarize", "blend"}

func setOf(workload string) string {
	switch {
	case slices.Contains(heldOutNames, workload):
		return heldOutSet
	case slices.Contains([]string{"tenants", "docqa", "fewshot"}, workload):
		return extraSet
	}
	return mainSet
}

// Package engineflags has the flags for the engine model that "bench" and "sim-worker" share.
package engineflags

import (
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
)

// ModelHelp describes the values of --engine-model.
const ModelHelp = enginemodel.DefaultName + " is a 32B model on two H100s, " + enginemodel.FastName +
	" has 4 times its speed of prefill and 3 times its pool, and a file is from 'warmpath bench calibrate'"

// Scheduling is SGLang's options for its scheduler, spelled its way.
type Scheduling struct {
	order string
	mixed bool
}

// Declare adds the flags to the current group.
func (s *Scheduling) Declare(fs *flags.Set) {
	fs.String(&s.order, "schedule-policy", "Order of a worker's queue: by arrival, or the longest cached prefix first").
		OneOf("fcfs", "lpm").DefaultText("fcfs, or the engine model's")
	fs.Bool(&s.mixed, "enable-mixed-chunk", "Give running requests a token with each chunk of prefill")
}

// Apply overrides the model with the flags that were given.
func (s *Scheduling) Apply(fs *flags.Set, model *enginemodel.Model) {
	if fs.Given("schedule-policy") {
		model.LongestMatchFirst = s.order == "lpm"
	}
	if fs.Given("enable-mixed-chunk") {
		model.MixedChunks = s.mixed
	}
}

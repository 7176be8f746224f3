package watch

import (
	"errors"
	"fmt"
	"testing"

	"github.com/warmpath/warmpath/internal/engine"
)

func TestWhatCountsAsARestartOrAsNewWeights(t *testing.T) {
	type info = engine.Info
	read := func(i info) transition { return described(&i) }
	refused, failsProbes := unreachable(errors.New("refused")), down(errors.New("503"), 0)
	first, fixedSeed := info{Seed: "1", StartTime: "10"}, info{Seed: "1"}
	a, b := info{Models: []string{"a"}}, info{Models: []string{"b"}}
	tests := []struct {
		name              string
		joinedAs          info
		then              []transition
		restarts, updates int
	}{
		{"a new seed", fixedSeed, []transition{read(info{Seed: "2"})}, 1, 0},
		{"a new seed at the same start time", first, []transition{read(info{Seed: "2", StartTime: "10"})}, 1, 0},
		{"a fixed seed and a new start time", first, []transition{read(info{Seed: "1", StartTime: "20"})}, 1, 0},
		{"a start time missed once", first, []transition{read(fixedSeed), read(first)}, 0, 0},
		{"a new start time after one was missed", first, []transition{read(fixedSeed), read(info{Seed: "1", StartTime: "20"})}, 1, 0},
		{"a start time missed after a refused connection", first, []transition{refused, read(fixedSeed)}, 1, 0},
		{"the same start time", first, []transition{read(first)}, 0, 0},
		{"the same start time after a refused connection", first, []transition{refused, read(first)}, 0, 0},
		{"nothing to go by", info{}, []transition{read(info{})}, 0, 0},
		{"nothing to go by, after failed probes", a, []transition{failsProbes, read(a)}, 0, 0},
		{"nothing to go by, after a refused connection", info{}, []transition{refused, read(info{})}, 1, 0},
		{"only a fixed seed, after a refused connection", fixedSeed, []transition{refused, read(fixedSeed)}, 1, 0},
		{"a refused connection that is long over", info{}, []transition{refused, read(info{}), joined, read(info{})}, 1, 0},
		{"a new model name while down", a, []transition{failsProbes, read(b)}, 1, 0},
		{"a new model name while up", a, []transition{read(b)}, 0, 0},
		{"no model name while down", a, []transition{failsProbes, read(info{})}, 0, 0},
		{"a new model name while down, at the same start time", info{StartTime: "10", Models: a.Models},
			[]transition{failsProbes, read(info{StartTime: "10", Models: b.Models})}, 0, 0},

		{"a new weight version", info{WeightVersion: "1"}, []transition{read(info{WeightVersion: "2"})}, 0, 1},
		{"a new model path", info{ModelPath: "/a"}, []transition{read(info{ModelPath: "/b"})}, 0, 1},
		{"a weight version that is left out", info{WeightVersion: "1"}, []transition{read(info{})}, 0, 0},
		{"new weights in a new process", info{Seed: "1", WeightVersion: "1"}, []transition{read(info{Seed: "2", WeightVersion: "2"})}, 1, 0},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			var state engine.State
			for _, next := range append([]transition{read(test.joinedAs), joined}, test.then...) {
				next(&state)
			}
			if state.Incarnation != test.restarts || state.Weights != test.updates {
				t.Errorf("%d restarts and %d updates of weights, want %d and %d", state.Incarnation, state.Weights, test.restarts, test.updates)
			}
		})
	}
}

func TestAPartialReadingKeepsTheNames(t *testing.T) {
	tests := []struct {
		name string
		read engine.Info
		want string
	}{
		{"no names", engine.Info{}, "[a sql] [sql]"},
		{"no listing", engine.Info{Models: []string{"a"}, Unlisted: true}, "[a sql] [sql]"},
		{"no listing, of another model", engine.Info{Models: []string{"b"}, Unlisted: true}, "[b] []"},
		{"a listing without the adapter", engine.Info{Models: []string{"a"}}, "[a] []"},
	}
	for _, test := range tests {
		state := engine.State{Up: true, Info: &engine.Info{Models: []string{"a", "sql"}, Adapters: []string{"sql"}}}
		described(&test.read)(&state)
		if got := fmt.Sprint(state.Info.Models, state.Info.Adapters); got != test.want {
			t.Errorf("%s: the models and adapters are %s, want %s", test.name, got, test.want)
		}
	}
}

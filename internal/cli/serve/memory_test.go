package serve

import (
	"log/slog"
	"runtime/debug"
	"testing"
)

func TestGoMemoryLimitFollowsTheContainer(t *testing.T) {
	const earlier = 1 << 50
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	tests := []struct {
		name, variable  string
		container, want int64
	}{
		{"a container's limit leaves a tenth spare", "", 2000 << 20, 1800 << 20},
		{"no limit changes nothing", "", 0, earlier},
		{"the operator's limit stands", "3GiB", 2000 << 20, earlier},
		{"so does the choice of none", "off", 2000 << 20, earlier},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			t.Setenv("GOMEMLIMIT", test.variable)
			debug.SetMemoryLimit(earlier)
			limitGoMemory(test.container, slog.New(slog.DiscardHandler))
			if got := debug.SetMemoryLimit(-1); got != test.want {
				t.Errorf("the limit is %d, want %d", got, test.want)
			}
		})
	}
}

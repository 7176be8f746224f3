// Package memory knows how much memory the router may use, and counts what requests hold against it.
package memory

import (
	"math"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// ContainerLimit returns the memory limit, in bytes, of the process's cgroup
// (v1 or v2) and those above it. It is 0 if there is none, or it cannot be read.
func ContainerLimit() int64 {
	limit, err := memlimit.FromCgroup()
	if err != nil || limit > math.MaxInt64 {
		return 0
	}
	return int64(limit)
}

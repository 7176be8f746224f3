package serve

import (
	"log/slog"
	"os"
	"runtime/debug"
)

// The rest is for what Go does not count, such as the binary and the sockets' buffers.
const goMemoryPercent = 90

// limitGoMemory has Go collect garbage before the kernel would kill the
// process. Left alone, Go lets the heap grow to twice what is in use.
func limitGoMemory(containerBytes int64, logger *slog.Logger) {
	if containerBytes == 0 || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	goBytes := containerBytes / 100 * goMemoryPercent
	debug.SetMemoryLimit(goBytes)
	logger.Info("Go's memory limit follows the container's; GOMEMLIMIT overrides it", "limit_mib", goBytes>>20, "container_mib", containerBytes>>20)
}

//go:build unix

package hub

import (
	"os"
	"syscall"
)

// isPrivate reports whether dir is a folder that no other user can change.
// Anyone could have made one under a known name in the temporary folder.
func isPrivate(dir string) bool {
	info, err := os.Lstat(dir)
	if err != nil {
		return false
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && info.IsDir() && int(stat.Uid) == os.Getuid() && info.Mode().Perm()&0o022 == 0
}

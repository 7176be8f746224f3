//go:build unix && !linux

package relay

import (
	"errors"
	"syscall"
)

func readWouldWait(fd uintptr) bool {
	var one [1]byte
	_, err := syscall.Read(int(fd), one[:])
	return errors.Is(err, syscall.EAGAIN)
}

//go:build !linux

package harness

import (
	"errors"
	"syscall"
	"time"
)

func childAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// CPU fails, since only Linux shows another process's CPU clock.
func (*Process) CPU() (time.Duration, error) { return 0, errors.New("this suite needs Linux") }

// ChildrenCPU needs Linux.
func (p *Process) ChildrenCPU() time.Duration { return 0 }

// MachineIdle needs Linux.
func MachineIdle() (time.Duration, error) { return 0, errors.ErrUnsupported }

package harness

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// No router outlives the harness, however that ends.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}

// CPU is the time that the process has run, in user and kernel mode, on all its threads.
func (p *Process) CPU() (time.Duration, error) {
	const schedulerClock = 2 // as clock_getcpuclockid(3) builds the id
	var now unix.Timespec
	err := unix.ClockGettime(int32(^p.cmd.Process.Pid<<3|schedulerClock), &now)
	return time.Duration(now.Nano()), err
}

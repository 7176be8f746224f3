//go:build unix

package zmqtest

import "syscall"

// Freeze suspends the process, with its sockets open. Only Thaw, Stop or Restart may follow.
func (p *Publisher) Freeze() {
	process := p.process.cmd.Process
	p.process.check(process.Signal(syscall.SIGSTOP))
	_, err := syscall.Wait4(process.Pid, nil, syscall.WUNTRACED, nil)
	p.process.check(err)
}

// Thaw undoes Freeze.
func (p *Publisher) Thaw() { p.process.check(p.process.cmd.Process.Signal(syscall.SIGCONT)) }

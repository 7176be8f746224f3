// Package zmqtest gives tests ZeroMQ peers made with the real libzmq, each in a
// Python process on loopback. A test is skipped where no Python has pyzmq,
// unless REQUIRE_LIBZMQ is set. Use a peer from the test's goroutine.
package zmqtest

import (
	"bytes"
	_ "embed" // for the script
	"encoding/json"
	"os"
	"os/exec"
	"sync"
	"testing"
)

//go:embed peer.py
var script string

// python is empty if none has pyzmq.
var python = sync.OnceValue(func() string {
	for _, candidate := range []string{"/usr/bin/python3", "python3"} {
		if exec.Command(candidate, "-I", "-c", "import zmq").Run() == nil {
			return candidate
		}
	}
	return ""
})

// settings is the script's argument.
type settings struct {
	Options
	Client           string
	Port, ReplayPort int
}

type command struct {
	Do     string
	Frames [][]byte
}

type answer struct {
	Port, ReplayPort int
	Frames           [][]byte
}

type process struct {
	t        testing.TB
	cmd      *exec.Cmd
	commands *json.Encoder
	answers  *json.Decoder
	stderr   bytes.Buffer
}

// launch returns once the peer has its sockets.
func launch(t testing.TB, with settings) (*process, answer) {
	t.Helper()
	if python() == "" {
		const missing = "no Python with pyzmq; install python3-zmq"
		if os.Getenv("REQUIRE_LIBZMQ") != "" {
			t.Fatal(missing)
		}
		t.Skip(missing)
	}
	p := &process{t: t}
	argument, err := json.Marshal(with)
	p.check(err)
	p.cmd = exec.Command(python(), "-I", "-c", script, string(argument))
	p.cmd.Stderr = &p.stderr
	stdin, err := p.cmd.StdinPipe()
	p.check(err)
	stdout, err := p.cmd.StdoutPipe()
	p.check(err)
	p.check(p.cmd.Start())
	t.Cleanup(p.kill)
	p.commands, p.answers = json.NewEncoder(stdin), json.NewDecoder(stdout)
	var ready answer
	p.check(p.answers.Decode(&ready))
	return p, ready
}

func (p *process) do(what string, frames ...[]byte) (done answer) {
	p.t.Helper()
	p.check(p.commands.Encode(command{what, frames}))
	p.check(p.answers.Decode(&done))
	return done
}

func (p *process) check(err error) {
	p.t.Helper()
	if err != nil {
		p.kill()
		p.t.Fatalf("libzmq peer: %v\n%s", err, &p.stderr)
	}
}

func (p *process) kill() {
	if p.cmd != nil && p.cmd.Process != nil {
		_ = p.cmd.Process.Kill() // it may be gone already
		_ = p.cmd.Wait()         // it was killed
	}
}

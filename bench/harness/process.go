package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

const (
	logDir       = WorkDir + "/logs"
	anyPort      = "127.0.0.1:0"
	startTimeout = 2 * time.Minute
)

// ErrExited says that a router ended before it was stopped.
var ErrExited = errors.New("the router exited")

// A Process is a running router.
type Process struct {
	*Router
	URL string

	logPath string
	cmd     *exec.Cmd
	exited  chan struct{}
}

// Start returns once the router is ready. It must be installed, and the caller stops it.
func (r *Router) Start(ctx context.Context, workerURLs []string, settings ...string) (p *Process, err error) {
	// A port is free only until someone else takes it.
	for range 3 {
		p, err = r.spawn(workerURLs, settings)
		if err != nil {
			return nil, err
		}
		err = p.awaitReady(ctx, len(workerURLs))
		if err == nil {
			return p, nil
		}
		p.Stop()
		if !errors.Is(err, ErrExited) {
			break
		}
	}
	return nil, p.Explain(err)
}

func (r *Router) spawn(workerURLs, settings []string) (*Process, error) {
	ports, err := freePorts(2)
	if err != nil {
		return nil, err
	}
	endpoints, err := r.Arguments(Endpoints{ports[0], ports[1], workerURLs})
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(logDir, 0o750); err != nil {
		return nil, err
	}
	log, err := os.CreateTemp(logDir, "router-*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(r.Command[0], slices.Concat(r.Command[1:], settings, endpoints)...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, childAttributes()
	// sglang_router ignores the first, and would ask the hub for a tokenizer. The second is no address.
	cmd.Env = append(os.Environ(), "HF_HUB_OFFLINE=1", "HF_ENDPOINT=offline")
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &Process{Router: r, URL: "http://127.0.0.1:" + ports[0], logPath: log.Name(), cmd: cmd, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // it ends by a signal
		close(p.exited)
	}()
	return p, nil
}

func (p *Process) awaitReady(ctx context.Context, workers int) error {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("not ready within %v", startTimeout))
	defer cancel()
	for !p.ready(ctx, workers) {
		if !p.Running() {
			return ErrExited
		}
		if err := wait.Sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

// ready means that every worker is healthy, and any tokenizer loaded.
func (p *Process) ready(ctx context.Context, workers int) bool {
	if p.Router.ready != nil {
		return p.Router.ready(ctx, p.URL, workers)
	}
	var state replay.RouterState
	_ = replay.Driver{URL: p.URL}.GetJSON(ctx, "/workers", &state) // no reply reads as no workers
	return state.Healthy() == workers && (p.NoTokenizer || state.Tokenizer.Status == "" || state.Tokenizer.Status == "ready")
}

// Explain adds the router's name and its log to an error.
func (p *Process) Explain(err error) error {
	return fmt.Errorf("%s: %w; see %s", p.Name, err, p.logPath)
}

// Running reports whether the process has not ended.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Signal goes to the process and its children.
func (p *Process) Signal(signal syscall.Signal) {
	if p.Running() {
		_ = syscall.Kill(-p.cmd.Process.Pid, signal) // it may have just exited
	}
}

// Stop waits for the end of the process. It may be called again.
func (p *Process) Stop() {
	p.Signal(cmp.Or(p.StopSignal, syscall.SIGKILL))
	<-p.exited
}

// ResidentBytes is the size of the resident set. It needs Linux.
func (p *Process) ResidentBytes() (int, error) {
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", p.cmd.Process.Pid))
	if err != nil {
		return 0, err
	}
	var virtualPages, residentPages int
	_, err = fmt.Sscan(string(statm), &virtualPages, &residentPages)
	return residentPages * os.Getpagesize(), err
}

func freePorts(n int) (ports []string, err error) {
	for range n {
		listener, err := net.Listen("tcp", anyPort)
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		ports = append(ports, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports, nil
}

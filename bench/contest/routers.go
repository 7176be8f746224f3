//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/valyala/fastjson"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

const startTimeout = 90 * time.Second

// A router is a program that takes sglang_router's flags.
type router struct {
	name    string
	command []string
	// timers holds the defaults, in seconds, of the timers that bear on routing.
	// They are divided by the workers' speed, so that they keep their meaning.
	timers []timer
	// wantsTokenizer is set for a router that asks the Hugging Face hub for a
	// tokenizer unless it is given one, though over HTTP it routes on characters.
	wantsTokenizer bool
	// asksAllWorkers is set for one that has every worker tokenize every prompt.
	asksAllWorkers bool
}

type timer struct {
	flag    string
	seconds float64
}

// At their default level the peers log every request, which would only slow them.
var (
	warmpath     = &router{name: "warmpath", command: []string{workDir + "/warmpath", "--log-level", "warn"}}
	sglangRouter = &router{
		name:    "sglang_router",
		command: []string{".cache/peers/sglang-router/bin/sglang-router", "launch", "--log-level", "warn"},
		timers:  []timer{{"--eviction-interval-secs", 60}},

		wantsTokenizer: true,
	}
	smg = &router{
		name:    "smg",
		command: []string{".cache/peers/smg/bin/smg", "launch", "--log-level", "warn", "--disable-tokenizer-autoload"},
		timers:  []timer{{"--eviction-interval-secs", 60}, {"--load-monitor-interval", 10}, {"--worker-warmup-secs", 60}},
	}
	vllmRouter = &router{
		name:    "vllm-router",
		command: []string{".cache/peers/vllm-router/bin/vllm-router", "--log-level", "warning"},
		timers:  []timer{{"--eviction-interval-secs", 120}},

		asksAllWorkers: true,
	}
	routers = []*router{warmpath, sglangRouter, smg, vllmRouter}
)

// arguments leaves out a timer that settings has.
func (r *router) arguments(settings []string, speed float64, tokenizerDir string) []string {
	args := slices.Clone(r.command)
	if r.wantsTokenizer {
		args = append(args, "--tokenizer-path", tokenizerDir)
	}
	for _, t := range r.timers {
		if !slices.Contains(settings, t.flag) {
			args = append(args, t.flag, fmt.Sprint(max(1, math.Round(t.seconds/speed))))
		}
	}
	return append(args, settings...)
}

// A process is a running router.
type process struct {
	url     string
	logPath string
	cmd     *exec.Cmd
	exited  chan struct{}
}

// launch returns once the router routes to every worker. The caller stops it.
func launch(ctx context.Context, args, workerURLs []string, logName string) (p *process, err error) {
	// A port is free only until someone else takes it.
	for range 3 {
		if p, err = spawn(args, workerURLs, logName); err != nil {
			return nil, err
		}
		if err = p.awaitWorkers(ctx, len(workerURLs)); err == nil {
			return p, nil
		}
		p.stop()
		if !errors.Is(err, errExited) {
			break
		}
	}
	return nil, fmt.Errorf("%w; see %s", err, p.logPath)
}

func spawn(args, workerURLs []string, logName string) (*process, error) {
	ports, err := freePorts(2)
	if err != nil {
		return nil, err
	}
	p := &process{url: "http://127.0.0.1:" + ports[0], logPath: filepath.Join(workDir, logName+".log"), exited: make(chan struct{})}
	log, err := os.Create(p.logPath)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p.cmd = exec.Command(args[0], slices.Concat(args[1:], []string{
		"--host", "127.0.0.1", "--port", ports[0], "--prometheus-host", "127.0.0.1", "--prometheus-port", ports[1], "--worker-urls",
	}, workerURLs)...)
	p.cmd.Stdout, p.cmd.Stderr = log, log
	// No router outlives the contest, however that ends.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	p.cmd.Env = append(os.Environ(), "HF_HUB_OFFLINE=1")
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // it ends by being killed
		close(p.exited)
	}()
	return p, nil
}

var errExited = errors.New("the router exited")

func (p *process) awaitWorkers(ctx context.Context, workers int) error {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("the router was not ready within %v", startTimeout))
	defer cancel()
	for {
		if state, err := (replay.Driver{URL: p.url}).Get(ctx, "/workers"); err == nil && isReady(state, workers) {
			return nil
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-p.exited:
			return errExited
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func isReady(state *fastjson.Value, workers int) bool {
	for _, worker := range state.GetArray("workers") {
		if worker.GetBool("is_healthy") {
			workers--
		}
	}
	// Only warmpath lists a tokenizer.
	return workers == 0 && (!state.Exists("tokenizer") || bytes.Equal(state.GetStringBytes("tokenizer", "status"), []byte("ready")))
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// stop returns the CPU time that the router used. It may be called again.
func (p *process) stop() time.Duration {
	if p.running() {
		_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL) // it may have just exited
		<-p.exited
	}
	return p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()
}

func freePorts(n int) (ports []string, err error) {
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		ports = append(ports, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports, nil
}

//go:build linux

package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const startTimeout = 2 * time.Minute

type router struct {
	name    string
	command func(dir, port, metricsPort string, workerURLs []string) ([]string, error)
	// readyPath is polled until its reply holds every one of readyText.
	readyPath string
	readyText func(workers int) []string
	// stopSignal is SIGKILL if zero.
	stopSignal syscall.Signal
	// warmSignal, if set, is sent when the warm-up is over.
	warmSignal syscall.Signal
}

// Each has its default policy. sglang_router logs every request unless it is told not to.
var routers = []router{
	{
		name: "warmpath", readyPath: "/workers",
		command: likeSGLangRouter(".cache/bench/warmpath"),
		readyText: func(workers int) []string {
			return append(slices.Repeat([]string{`"is_healthy":true`}, workers), `"status":"ready"`)
		},
	},
	{
		name: "sglang_router", readyPath: "/workers",
		command:   likeSGLangRouter(".cache/peers/sglang-router/bin/sglang-router", "launch"),
		readyText: func(workers int) []string { return slices.Repeat([]string{`"is_healthy":true`}, workers) },
	},
	{name: "nginx", readyPath: "/health", command: nginxCommand, readyText: func(int) []string { return nil }},
}

func likeSGLangRouter(program ...string) func(dir, port, metricsPort string, workerURLs []string) ([]string, error) {
	return func(_, port, metricsPort string, workerURLs []string) ([]string, error) {
		return slices.Concat(program, []string{
			"--host", "127.0.0.1", "--port", port, "--prometheus-host", "127.0.0.1", "--prometheus-port", metricsPort,
			"--log-level", "warn", "--worker-urls",
		}, workerURLs), nil
	}
}

// nginx runs as one process, round robin, and holds bodies in memory as the others do.
func nginxCommand(dir, port, _ string, workerURLs []string) ([]string, error) {
	var servers strings.Builder
	for _, url := range workerURLs {
		fmt.Fprintf(&servers, "server %s;\n", strings.TrimPrefix(url, "http://"))
	}
	config := `daemon off; master_process off; pid nginx.pid; error_log stderr;
events { worker_connections 16384; }
http {
access_log off; keepalive_requests 1000000;
client_max_body_size 64m; client_body_buffer_size 8m;
client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
upstream workers { ` + servers.String() + ` keepalive 1024; keepalive_requests 1000000; }
server {
listen 127.0.0.1:` + port + ` backlog=4096;
location / { proxy_pass http://workers; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off; }
}}`
	path := filepath.Join(dir, "nginx.conf")
	return []string{"nginx", "-p", dir, "-e", "stderr", "-c", path}, os.WriteFile(path, []byte(config), 0o600)
}

// A process is a running router.
type process struct {
	url        string
	cmd        *exec.Cmd
	dir        string
	log        bytes.Buffer
	client     *http.Client
	stopSignal syscall.Signal
}

func (r router) start(ctx context.Context, workerURLs []string) (*process, error) {
	ports, err := freePorts(2)
	if err != nil {
		return nil, err
	}
	p := &process{url: "http://127.0.0.1:" + ports[0], stopSignal: cmp.Or(r.stopSignal, syscall.SIGKILL), client: &http.Client{
		Timeout: 2 * time.Minute, Transport: &http.Transport{MaxIdleConnsPerHost: 8192, DisableCompression: true},
	}}
	if p.dir, err = os.MkdirTemp("", "overhead"); err != nil {
		return nil, err
	}
	args, err := r.command(p.dir, ports[0], ports[1], workerURLs)
	if err == nil {
		p.cmd = exec.Command(args[0], args[1:]...)
		p.cmd.Stderr, p.cmd.SysProcAttr = &p.log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		p.cmd.Env = append(os.Environ(), "HF_HUB_OFFLINE=1")
		err = p.cmd.Start()
	}
	for deadline := time.Now().Add(startTimeout); err == nil && !p.shows(r.readyPath, r.readyText(len(workerURLs))); {
		if time.Sleep(100 * time.Millisecond); time.Now().After(deadline) || ctx.Err() != nil {
			err = fmt.Errorf("not ready after %v", startTimeout)
		}
	}
	if err != nil {
		p.stop()
		return nil, fmt.Errorf("starting %s: %w\n%s", r.name, err, &p.log)
	}
	return p, nil
}

func (p *process) shows(path string, texts []string) bool {
	reply, err := p.client.Get(p.url + path)
	if err != nil {
		return false
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	for _, text := range texts {
		if !bytes.Contains(body, []byte(text)) {
			return false
		}
		body = bytes.Replace(body, []byte(text), nil, 1)
	}
	return reply.StatusCode == http.StatusOK
}

func (p *process) stop() {
	if p == nil {
		return
	}
	if p.cmd != nil && p.cmd.Process != nil {
		_ = p.cmd.Process.Signal(p.stopSignal)
		_ = p.cmd.Wait()
	}
	p.client.CloseIdleConnections()
	os.RemoveAll(p.dir)
}

// cpu is the time that the process has run, in user and kernel mode, on all its threads.
func (p *process) cpu() (time.Duration, error) {
	const schedulerClock = 2 // as clock_getcpuclockid(3) builds the id
	var now unix.Timespec
	err := unix.ClockGettime(int32(^p.cmd.Process.Pid<<3|schedulerClock), &now)
	return time.Duration(now.Nano()), err
}

// cpuPer returns the microseconds of CPU that work takes, for each unit that it reports.
func (p *process) cpuPer(work func() (units int, err error)) (float64, error) {
	before, err := p.cpu()
	if err != nil {
		return 0, err
	}
	units, err := work()
	if err != nil {
		return 0, err
	}
	after, err := p.cpu()
	return float64((after - before).Microseconds()) / float64(units), err
}

func (p *process) residentBytes() (int, error) {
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
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		ports = append(ports, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports, nil
}

package harness

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/warmpath/warmpath/internal/lab/replay"
)

// A Router is a program to measure.
type Router struct {
	Name string
	// Command is the program and its first arguments.
	Command []string
	// Arguments say where to listen and relay to.
	Arguments func(Endpoints) ([]string, error)
	// NoTokenizer lets it count as ready without one.
	NoTokenizer bool
	// StopSignal is SIGKILL if zero.
	StopSignal syscall.Signal

	// install puts Command in place, once.
	install func() error
	// ready, if set, replaces the question to /workers.
	ready func(ctx context.Context, url string, workers int) bool
}

// Endpoints are a router's loopback ports and its workers.
type Endpoints struct {
	Port, MetricsPort string
	WorkerURLs        []string
}

// The routers that are compared. At their default log level the peers log every request, which would only slow them.
var (
	Warmpath     = built()
	SGLangRouter = released("sglang_router", "sglang-router==0.3.2", "launch", "--log-level", "warn")
	SMG          = released("smg", "smg==1.13.0", "launch", "--log-level", "warn", "--disable-tokenizer-autoload")
	VLLMRouter   = released("vllm-router", "vllm-router==0.1.17", "--log-level", "warning")
	Nginx        = &Router{Name: "nginx", Command: []string{"nginx"}, Arguments: configureNginx, ready: nginxReady}
)

// Binary is a warmpath that is already built.
func Binary(name, path string) *Router {
	return &Router{Name: name, Command: []string{path, "--log-level", "warn"}, Arguments: sglangRouterFlags}
}

// built is warmpath from the working tree.
func built() *Router {
	const path = WorkDir + "/warmpath"
	r := Binary("warmpath", path)
	r.install = sync.OnceValue(func() error { return Execute(context.Background(), "go", "build", "-o", path, "./cmd/warmpath") })
	return r
}

// released is a router from PyPI, in a virtual environment of its own.
func released(name, requirement string, args ...string) *Router {
	project, _, _ := strings.Cut(requirement, "==")
	venv := ".cache/peers/" + project
	program := venv + "/bin/" + project
	return &Router{Name: name, Command: append([]string{program}, args...), Arguments: sglangRouterFlags, install: fromPyPI(venv, program, requirement)}
}

// fromPyPI fills a virtual environment, unless the file done is there.
func fromPyPI(venv, done string, pipArgs ...string) func() error {
	return sync.OnceValue(func() error {
		if _, err := os.Stat(done); err == nil {
			return nil
		}
		Logf("Installing %s in %s", pipArgs[len(pipArgs)-1], venv)
		if err := Execute(context.Background(), "python3", "-m", "venv", venv); err != nil {
			return err
		}
		if err := Execute(context.Background(), venv+"/bin/python", append([]string{"-m", "pip", "install", "--quiet"}, pipArgs...)...); err != nil {
			return err
		}
		file, err := os.OpenFile(done, os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		return file.Close()
	})
}

// Install builds or downloads the routers. Call it before measuring, which it would disturb.
func Install(routers ...*Router) error {
	for _, r := range routers {
		if r.install != nil {
			if err := r.install(); err != nil {
				return err
			}
		}
		if _, err := exec.LookPath(r.Command[0]); err != nil {
			return fmt.Errorf("%s is not installed: %w", r.Name, err)
		}
	}
	return nil
}

// Execute runs a command whose output is progress.
func Execute(ctx context.Context, program string, args ...string) error {
	command := exec.CommandContext(ctx, program, args...)
	command.Stdout, command.Stderr = os.Stderr, os.Stderr
	if err := command.Run(); err != nil {
		return fmt.Errorf("%v: %w", command, err)
	}
	return nil
}

func sglangRouterFlags(e Endpoints) ([]string, error) {
	return slices.Concat([]string{
		"--host", "127.0.0.1", "--port", e.Port, "--prometheus-host", "127.0.0.1", "--prometheus-port", e.MetricsPort, "--worker-urls",
	}, e.WorkerURLs), nil
}

// nginxConfig is one process, round robin, that holds bodies in memory as the others do.
const nginxConfig = `daemon off; master_process off; pid nginx.pid; error_log stderr;
events { worker_connections 16384; }
http {
access_log off; keepalive_requests 1000000;
client_max_body_size 64m; client_body_buffer_size 8m;
client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
upstream workers { server %s; keepalive 1024; keepalive_requests 1000000; }
server {
listen 127.0.0.1:%s backlog=4096;
location / { proxy_pass http://workers; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off; }
}}`

func nginxReady(ctx context.Context, url string, _ int) bool {
	return replay.Driver{URL: url}.GetJSON(ctx, "/health", new(any)) == nil
}

func configureNginx(e Endpoints) ([]string, error) {
	dir, err := filepath.Abs(WorkDir + "/nginx")
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, err
	}
	path := filepath.Join(dir, "nginx.conf")
	servers := strings.ReplaceAll(strings.Join(e.WorkerURLs, "; server "), "http://", "")
	return []string{"-p", dir, "-e", "stderr", "-c", path}, os.WriteFile(path, fmt.Appendf(nil, nginxConfig, servers, e.Port), 0o600)
}

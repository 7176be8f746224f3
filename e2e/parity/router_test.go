//go:build unix

package parity

import (
	"context"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// patience bounds every wait, and is reached only by a failure.
const patience = time.Minute

// A router is either program, running in front of a scenario's workers.
type router struct {
	t               *testing.T
	isWarmpath      bool
	url, metricsURL string
	process         *os.Process
	exited          chan struct{}
	workers         []*worker
	// key goes with every call that names no Authorization of its own.
	key   string
	facts facts
}

// start returns once the router listens. It is killed when the test ends.
func (r *router) start(program string, flags []string) {
	port, metricsPort := freePorts(r.t)
	r.url, r.metricsURL = "http://127.0.0.1:"+port, "http://127.0.0.1:"+metricsPort+"/metrics"

	home := r.t.TempDir()
	log, err := os.Create(filepath.Join(home, "log"))
	if err != nil {
		r.t.Fatal(err)
	}
	defer log.Close()
	command := exec.Command(program, slices.Concat([]string{
		"launch", "--host", "127.0.0.1", "--port", port, "--prometheus-host", "127.0.0.1", "--prometheus-port", metricsPort,
		"--worker-startup-check-interval", "1",
	}, flags)...)
	command.Stdout, command.Stderr = log, log
	// Nothing is inherited, so no proxy or token. The delay lets a slow machine see the drain.
	command.Env = []string{"HOME=" + home, "HF_HUB_OFFLINE=1", "HF_ENDPOINT=" + r.url, "WARMPATH_SHUTDOWN_DELAY_SECS=60"}
	if err := command.Start(); err != nil {
		r.t.Fatal(err)
	}
	r.process, r.exited = command.Process, make(chan struct{})
	go func() {
		_ = command.Wait() // it ends by a signal
		close(r.exited)
	}()
	r.t.Cleanup(func() {
		_ = r.process.Kill() // it may have exited
		<-r.exited
		if r.t.Failed() {
			text, _ := os.ReadFile(log.Name())
			r.t.Logf("The log of %s ends:\n%s", program, text[max(0, len(text)-4096):])
		}
	})
	r.await("an open port", func() bool { return r.ask("GET /liveness", "").status == http.StatusOK })
}

func freePorts(t *testing.T) (string, string) {
	var ports []string
	for range 2 {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		ports = append(ports, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports[0], ports[1]
}

func (r *router) await(what string, done func() bool) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	for !done() {
		select {
		case <-r.exited:
			r.t.Fatalf("The router exited before %s.", what)
		case <-ctx.Done():
			r.t.Fatalf("Waited %v for %s.", patience, what)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// awaitWorkers waits until this many are listed, and all are healthy.
func (r *router) awaitWorkers(count int) {
	r.t.Helper()
	r.await(strconv.Itoa(count)+" healthy workers", func() bool {
		listing := string(r.ask("GET /workers", "").body)
		return strings.Count(listing, `"is_healthy":true`) == count && !strings.Contains(listing, `"is_healthy":false`)
	})
}

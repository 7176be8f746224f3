//go:build unix

package cli

import (
	"bufio"
	"errors"
	"net/http"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/cli/command"
)

// fill writes empty lines to a pipe until it takes no more.
func fill(t *testing.T, pipe *os.File) {
	t.Helper()
	conn, err := pipe.SyscallConn()
	if err != nil {
		t.Fatal(err)
	}
	var full error
	err = conn.Control(func(fd uintptr) {
		for lines := []byte(strings.Repeat("\n", 4096)); full == nil; {
			_, full = syscall.Write(int(fd), lines)
		}
	})
	if err != nil || !errors.Is(full, syscall.EAGAIN) {
		t.Fatalf("filling a pipe: %v, %v", err, full)
	}
}

func fullPipe(t *testing.T) (reader, writer *os.File) {
	t.Helper()
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { reader.Close(); writer.Close() })
	fill(t, writer)
	return reader, writer
}

func (p *servingProcess) namedPipe(name string) (path string) {
	p.t.Helper()
	if err := syscall.Mkfifo(p.path(name), 0o600); err != nil {
		p.t.Fatal(err)
	}
	return p.path(name)
}

// attach opens both ends of a named pipe.
func (p *servingProcess) attach(path string) *os.File {
	p.t.Helper()
	pipe, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		p.t.Fatal(err)
	}
	p.t.Cleanup(func() { pipe.Close() })
	return pipe
}

// blockStderr makes the test follow the log in --log-dir, and gives the flag for it.
func (p *servingProcess) blockStderr() (reader *os.File, flag string) {
	reader, p.stderr = fullPipe(p.t)
	p.logPath = p.path(logName)
	return reader, "--log-dir=" + p.path("")
}

// exercise serves, reloads and drains, and expects a clean exit.
func (p *servingProcess) exercise() {
	p.t.Helper()
	stream := p.chat(true)
	p.chat(false)
	p.reload("reloaded")
	p.reload("reloaded")
	p.chat(false)
	if status, _ := p.get(p.metricsURL); status != http.StatusOK || p.readiness() != http.StatusOK {
		p.t.Errorf("the metrics gave %d, and readiness %d", status, p.readiness())
	}
	p.signal(syscall.SIGTERM)
	p.await("the port to close", func() bool { return p.readiness() == 0 })
	close(p.finishStreams)
	if text, err := stream(); text != heldFirstEvent+heldLastEvents || err != nil {
		p.t.Errorf("the stream got %q, %v", text, err)
	}
	p.expectExit(0)
}

func TestServeWorksWhileItsLogsAreBlocked(t *testing.T) {
	t.Parallel()
	for name, block := range map[string]func(*servingProcess) []string{
		"standard error and output": func(p *servingProcess) []string {
			_, p.stdout = fullPipe(p.t)
			_, logDir := p.blockStderr()
			return []string{logDir, "--access-log", "-"}
		},
		"files that take nothing": func(p *servingProcess) []string {
			fill(p.t, p.attach(p.namedPipe(logName)))
			fill(p.t, p.attach(p.namedPipe("access")))
			return []string{"--log-dir", p.path(""), "--access-log", p.path("access")}
		},
		"files that never open": func(p *servingProcess) []string {
			p.namedPipe(logName)
			return []string{"--log-dir", p.path(""), "--access-log", p.namedPipe("access")}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newServingProcess(t)
			p.start(append(block(p), "--worker-urls", p.startWorker(), "--log-level", "debug", "--shutdown-delay-secs", "0")...).awaitReady().exercise()
		})
	}
}

func awaitLine(t *testing.T, pipe *os.File, part string) {
	t.Helper()
	// A pipe that takes no deadline ends with the process.
	_ = pipe.SetReadDeadline(time.Now().Add(30 * time.Second))
	for lines := bufio.NewScanner(pipe); lines.Scan(); {
		if strings.Contains(lines.Text(), part) {
			return
		}
	}
	t.Fatalf("no line says %q", part)
}

func TestServeUsesAFileThatOpensLate(t *testing.T) {
	t.Parallel()
	p := newServingProcess(t)
	access := p.namedPipe("access")
	p.start("--worker-urls", p.startWorker(), "--access-log", access).awaitReady()
	if !strings.Contains(p.log(), access+": it has not opened yet") {
		t.Error("the log does not name the file")
	}
	p.chat(false)
	awaitLine(t, p.attach(access), `"route":"/v1/chat/completions"`)
}

func TestServeCountsWhatStandardErrorMissed(t *testing.T) {
	t.Parallel()
	p := newServingProcess(t)
	stderr, logDir := p.blockStderr()
	// Each start or reload warns of every repeated URL. That is 1 MiB, and a log's queue holds 4.
	const repeats, rounds = 128, 5
	url := p.startWorker() + "/" + strings.Repeat("x", 8<<10)
	p.start(logDir, "--config", p.write("c.yaml", "worker-urls: [&a %s%s]", url, strings.Repeat(", *a", repeats))).awaitReady()
	for range rounds - 1 {
		p.reload("reloaded")
	}
	if got := strings.Count(p.log(), "list each worker once"); got != repeats*rounds {
		t.Errorf("the file has %d of %d lines", got, repeats*rounds)
	}
	p.chat(false)
	_, metrics := p.get(p.metricsURL)
	dropped := regexp.MustCompile(`sgl_router_log_lines_dropped_total\{log="stderr"\} [1-9]`)
	if !dropped.MatchString(metrics) || !strings.Contains(metrics, `sgl_router_log_lines_dropped_total{log="file"} 0`) {
		t.Error("want lines dropped from standard error, and none from the file")
	}
	awaitLine(t, stderr, "lines of this log were dropped")
}

func TestASecondSignalEndsARouterWhoseLogIsBlocked(t *testing.T) {
	t.Parallel()
	p := newServingProcess(t)
	_, logDir := p.blockStderr()
	p.start(logDir, "--worker-urls", p.startWorker(), "--shutdown-delay-secs", "600").awaitReady()
	p.signal(syscall.SIGTERM)
	p.await("the drain to start", func() bool { return p.readiness() == http.StatusServiceUnavailable })
	p.signal(syscall.SIGINT)
	p.expectExit(command.ExitFailure)
}

func TestAFailedStartShowsItsEarlierLines(t *testing.T) {
	t.Parallel()
	p := newServingProcess(t)
	p.start("--cache-threshold", "0.5", "--record-trace", p.path("")).expectExit(command.ExitFailure)
	if !regexp.MustCompile(`(?s)--cache-threshold has no effect.*\nwarmpath: recording a trace`).MatchString(p.log()) {
		t.Error("want the warning, and then the error")
	}
}

func TestAFailedStartExitsWhileStandardErrorIsBlocked(t *testing.T) {
	t.Parallel()
	p := newServingProcess(t)
	_, logDir := p.blockStderr()
	p.start(logDir, "--cache-threshold", "0.5", "--record-trace", p.path("")).expectExit(command.ExitFailure)
}

// Package clitest helps to test subcommands.
package clitest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"go.uber.org/goleak"

	"github.com/warmpath/warmpath/internal/cli/command"
)

// Main is a TestMain that puts the test binary on the PATH as warmpath, with this main function.
func Main(m *testing.M, main func()) {
	// A process under the race detector otherwise sleeps a second before it exits.
	os.Setenv("GORACE", strings.TrimSpace("atexit_sleep_ms=0 "+os.Getenv("GORACE")))
	testscript.Main(m, map[string]func(){"warmpath": main})
}

// Run runs a subcommand in this process, and returns its exit code.
func Run(ctx context.Context, sub command.Func, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	return command.Report(ctx, sub(ctx, args, stdin, stdout, stderr), stderr)
}

// ExpectNoTraces checks, when the test ends, that no goroutine and no temporary file is left.
func ExpectNoTraces(t *testing.T) {
	dir, before := t.TempDir(), goleak.IgnoreCurrent()
	t.Setenv("TMPDIR", dir)
	t.Cleanup(func() {
		goleak.VerifyNone(t, before)
		if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
			t.Errorf("temporary files: %v, %v", left, err)
		}
	})
}

// RunUntilPrinted runs a command in the background until the test ends, and
// returns its output up to the first line that holds marker. The command must
// end without an error when it is interrupted.
func RunUntilPrinted(t *testing.T, marker string, command func(ctx context.Context, stdout io.Writer) error) string {
	t.Helper()
	reader, writer := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		ended <- command(t.Context(), writer)
		writer.Close()
	}()
	t.Cleanup(func() {
		reader.Close()
		if err := <-ended; err != nil {
			t.Errorf("the command ended with: %v", err)
		}
	})
	var output strings.Builder
	for lines := bufio.NewScanner(reader); lines.Scan(); {
		fmt.Fprintln(&output, lines.Text())
		if strings.Contains(lines.Text(), marker) {
			return output.String()
		}
	}
	t.Fatalf("no %q in:\n%s", marker, &output)
	return ""
}

// FindInOutput returns the first group of the pattern, which must match.
func FindInOutput(t *testing.T, pattern, output string) string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(output)
	if match == nil {
		t.Fatalf("no match for %s in:\n%s", pattern, output)
	}
	return match[1]
}

// ScriptFails is "fails CODE COMMAND...": the command exits with CODE, and its
// whole output is one line on stderr.
func ScriptFails(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
	if ts.ReadFile("stdout") != "" || strings.Count(ts.ReadFile("stderr"), "\n") != 1 {
		ts.Fatalf("want one line on stderr and nothing on stdout")
	}
}

// ScriptOccupy is "occupy VARIABLE": it holds a loopback port until the script
// ends, and puts the number in the variable.
func ScriptOccupy(ts *testscript.TestScript, _ bool, args []string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	ts.Check(err)
	ts.Defer(func() { listener.Close() })
	ts.Setenv(args[0], strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
}

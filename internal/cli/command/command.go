// Package command holds what the subcommands share: their signature and exit
// codes, the client of a running router, and reading and writing a terminal.
package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/base/text"
	"github.com/warmpath/warmpath/internal/cli/flags"
)

// The exit codes, besides 0.
const (
	ExitFailure = 1
	ExitUsage   = 2
)

// A Func runs a subcommand on the arguments after its name. Its ctx ends on SIGINT or SIGTERM.
type Func func(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) error

// A Command is a row in a table of subcommands.
type Command struct {
	Name, Summary string
	Run           Func
}

// Report prints what a Func returned, if it is a failure, and returns the exit code.
func Report(ctx context.Context, err error, stderr io.Writer) int {
	switch {
	case err == nil, errors.Is(err, flags.ErrHelp):
		return 0
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		err = errors.New("interrupted")
	}
	lines := strings.Split(err.Error(), "\n") // errors quote the names of files, and what servers say
	for i, line := range lines {
		lines[i] = text.Printable(line)
	}
	fmt.Fprintln(stderr, "warmpath:", strings.Join(lines, "\n"))
	if errors.Is(err, flags.ErrUsage) {
		return ExitUsage
	}
	return ExitFailure
}

// FinishesWithin leaves work running if it takes longer than limit.
func FinishesWithin(limit time.Duration, work func()) bool {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	select {
	case <-done:
		return true
	case <-time.After(limit):
		return false
	}
}

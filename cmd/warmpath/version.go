package main

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"

	"github.com/warmpath/warmpath/internal/cli/flags"
)

// stampedVersion is set by a release build: -ldflags "-X main.stampedVersion=v1.2.3".
var stampedVersion string

// version prefers the stamp, then what the go command recorded from the module
// or the checkout.
func version() string {
	if stampedVersion != "" {
		return stampedVersion
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}

func runVersion(_ context.Context, args []string, _ io.Reader, stdout, _ io.Writer) error {
	if err := flags.New("warmpath version", "Print the version.").Parse(args, stdout); err != nil {
		return err
	}
	_, err := fmt.Fprintf(stdout, "warmpath %s (%s %s/%s)\n", version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
	return err
}

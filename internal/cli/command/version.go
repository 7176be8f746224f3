package command

import (
	"runtime/debug"
)

// stampedVersion is set by a release build: -ldflags "-X github.com/warmpath/warmpath/internal/cli/command.stampedVersion=v1.2.3".
var stampedVersion string

// Version prefers the stamp, then what the go command recorded from the module
// or the checkout.
func Version() string {
	if stampedVersion != "" {
		return stampedVersion
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}

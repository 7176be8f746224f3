package command

import (
	"cmp"
	"runtime/debug"
	"strings"
)

// stampedVersion is set by a release build: -ldflags "-X github.com/warmpath/warmpath/internal/cli/command.stampedVersion=v1.2.3".
var stampedVersion string

// Version prefers the stamp, then what the go command recorded from the module
// or the checkout. It names the commit wherever the build knew it.
func Version() string {
	info, _ := debug.ReadBuildInfo()
	return version(stampedVersion, cmp.Or(info, new(debug.BuildInfo)))
}

func version(stamp string, info *debug.BuildInfo) string {
	const shortCommit = 7
	name := cmp.Or(stamp, strings.Trim(info.Main.Version, "()"), "devel")
	for _, s := range info.Settings {
		if s.Key == "vcs.revision" && len(s.Value) >= shortCommit && !strings.Contains(name, s.Value[:shortCommit]) {
			return name + ", commit " + s.Value[:shortCommit]
		}
	}
	return name
}

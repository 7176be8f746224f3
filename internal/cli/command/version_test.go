package command

import (
	"runtime/debug"
	"testing"
)

func TestTheVersionNamesItsCommitOnce(t *testing.T) {
	const commit = "0123456789abcdef0123456789abcdef01234567"
	for _, test := range []struct{ stamp, module, commit, want string }{
		{"", "", "", "devel"},
		{"", "(devel)", "", "devel"},
		{"", "(devel)", commit, "devel, commit 0123456"},
		{"", "v0.0.0-20260131093000-0123456789ab+dirty", commit, "v0.0.0-20260131093000-0123456789ab+dirty"},
		{"", "v1.2.3", commit, "v1.2.3, commit 0123456"},
		{"v1.2.3-4-g0123456", "(devel)", commit, "v1.2.3-4-g0123456"},
	} {
		info := &debug.BuildInfo{Main: debug.Module{Version: test.module}, Settings: []debug.BuildSetting{{Key: "vcs.revision", Value: test.commit}}}
		if got := version(test.stamp, info); got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/warmpath/warmpath/internal/cli/command"
	"github.com/warmpath/warmpath/internal/lab/workertest"
)

func TestASplitSurvivesAKillButNotANewConfiguration(t *testing.T) {
	t.Parallel()
	dir, canary := t.TempDir(), workertest.Start(t, workertest.Options{})
	write := func(name, text string) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	args := []string{
		"--state-dir", dir, "--config", write("config.yaml", "split-label: version\nsplit-weights: {old: 99, new: 1}\n"),
		"--discovery-file", write("workers.json", fmt.Sprintf(`{"workers":[{"url":%q,"labels":{"version":"new"}}]}`, canary.URL)),
	}
	p := startServing(t, args...).awaitReady()
	split := func(line string) (code int, output string) {
		var out strings.Builder
		return run(t.Context(), strings.Fields("split "+line+" --url "+p.url), nil, &out, &out), out.String()
	}
	expect := func(line string, code int, part string) {
		t.Helper()
		if got, output := split(line); got != code || !strings.Contains(output, part) {
			t.Fatalf("%s: got exit code %d and\n%s\nwant %d and %q", line, got, output, code, part)
		}
	}
	await := func(part string) {
		p.await(part, func() bool { _, output := split(""); return strings.Contains(output, part) })
	}
	await("new    1%     1 of 1")
	expect("set old=3 new=1", 0, "new    25%")
	expect("set old=3 new=x", command.ExitUsage, "not a group and its weight")
	expect("set --label zone a=1", command.ExitUsage, `no worker has the label "zone"`)
	expect("old=1", command.ExitUsage, "not an action")
	expect("cordon", command.ExitUsage, "takes one worker")
	expect("cordon absent", command.ExitFailure, "no such worker")
	expect("cordon "+canary.URL, 0, "is cordoned")
	expect("status", 0, "25%    0 of 1")
	expect("uncordon "+canary.URL, 0, "no longer")
	expect("status", 0, "25%    1 of 1")

	p.signal(syscall.SIGKILL)
	p.expectExit(-1)
	p = startServing(t, args...).awaitReady()
	await("25%    1 of 1")
	expect("clear --json", 0, `"source":"configuration"`)
	expect("set new=1", 0, "source: api")
	write("config.yaml", "version: 1")
	p.signal(syscall.SIGHUP)
	await("There is no split")
	expect("set new=1", command.ExitUsage, "add --label or --alias")
}

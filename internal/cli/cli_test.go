// The tests of the whole command line share this package, since each test binary links the router again:
//
//	testdata/script      help, usage errors, tokenize, and a serve that cannot start
//	serve*_test.go       serve as a real process: signals, reloads and logs
//	doctor_test.go       doctor
//	experiment_test.go   experiment

package cli

import (
	"flag"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/warmpath/warmpath/internal/cli/clitest"
)

func TestMain(m *testing.M) {
	// These tests mostly wait for a process to drain, so more can run at once than there are cores.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	clitest.Main(m, Main)
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script",
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"fails":  clitest.ScriptFails,
			"occupy": clitest.ScriptOccupy,
		},
	})
}

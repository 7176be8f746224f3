package overhead

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime/pprof"
	"slices"
	"strings"
	"syscall"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/cli"
)

// ServeCommand is the first argument that makes the harness itself warmpath, which has no flag for a profile.
const ServeCommand = "serve-with-profile"

const startProfile, endProfile = syscall.SIGUSR1, syscall.SIGUSR2

var notInFileNames = regexp.MustCompile(`\W+`)

func profilePath(dir string, m measure) string {
	return filepath.Join(dir, strings.Trim(notInFileNames.ReplaceAllString(m.name, "-"), "-")+".pprof")
}

// ownRouter runs this program as warmpath. It writes a CPU profile if it is given a path for one.
func ownRouter(name, profile string, flags ...string) *harness.Router {
	self, _ := os.Executable() // without it, starting fails
	r := harness.Binary(name, self)
	r.Command, r.StopSignal = slices.Concat([]string{self, ServeCommand, profile}, r.Command[1:], flags), endProfile
	return r
}

func isProfiled(r *harness.Router) bool { return r.StopSignal == endProfile }

// Serve is the other end of ownRouter. It takes the profile's path, or "", and then warmpath's flags.
func Serve(args []string) error {
	if len(args) < 2 {
		return errors.New(ServeCommand + " is for the suites to start")
	}
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, startProfile, endProfile)
	os.Args = slices.Concat(os.Args[:1], args[1:])
	go cli.Main()
	if <-signals == endProfile {
		return nil
	}
	if args[0] != "" {
		file, err := os.Create(args[0])
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return fmt.Errorf("profile: %w", err)
		}
		defer pprof.StopCPUProfile()
	}
	<-signals
	return nil
}

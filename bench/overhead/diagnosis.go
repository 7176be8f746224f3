package overhead

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/router"
)

// ServeCommand is the first argument that makes the harness itself a router.
const ServeCommand = "serve-for-diagnosis"

const (
	// diagnosisFrames matches the functions that run only for diagnosis. What they call counts too.
	diagnosisFrames = `observe/diagnosis[./]|prompt\.\(\*Reader\)\.sketch|gateway\.clientName|\(\*Scheduler\)\.Explain`
	profilesDir     = harness.WorkDir + "/profiles"
	// A router runs in one of these modes, or has the path of its profile for a mode.
	diagnosisOn, diagnosisOff = "on", "off"
)

var (
	profileShare   = regexp.MustCompile(`accounting for \S+, ([\d.]+)% of`)
	notInFileNames = regexp.MustCompile(`\W+`)

	diagnosisMeasures = slices.Concat(requestMeasures, []measure{
		{name: "CPU per 2 KB chat with a timestamp", unit: "µs", sample: stampedChats(2_000, 4000)},
		{name: "CPU per 1 KB chat, 32 tokens streamed", unit: "µs", sample: streamedChats(400, 32)},
	})
)

// diagnosisSuite takes diagnosis's share of the router's CPU in two ways. A profile is
// precise, but does not see the collector's work. Paired rounds see all, noise included.
type diagnosisSuite struct {
	harness.Header
	Rows                   []profiledRow
	UsualHeapMB, MaxHeapMB float64
	settings
}

type profiledRow struct {
	row
	ProfilePercent float64
}

// NewDiagnosis returns the suite that measures what diagnosis costs.
func NewDiagnosis() harness.Suite { return &diagnosisSuite{Header: harness.Measured} }

func (s *diagnosisSuite) Measure(ctx context.Context, _ *harness.File) error {
	tokenizer, err := s.findTokenizer(ctx)
	if err := errors.Join(err, os.MkdirAll(profilesDir, 0o750)); err != nil {
		return err
	}
	empty, err := os.MkdirTemp("", "no-tokenizer")
	if err != nil {
		return err
	}
	defer os.RemoveAll(empty)
	for _, dir := range []string{tokenizer, empty} {
		for _, m := range diagnosisMeasures {
			m.name += harness.Choose(dir == empty, ", no tokenizer", "")
			if s.only.Matches(m.name) {
				if err := s.profile(ctx, m, dir, dir != empty); err != nil {
					return err
				}
			}
		}
	}
	s.UsualHeapMB, s.MaxHeapMB = diagnosisHeap(8, 8, 12, 33), diagnosisHeap(1024, 1<<30, 128, 512)
	return nil
}

func (s *diagnosisSuite) profile(ctx context.Context, m measure, tokenizer string, tokenizes bool) error {
	path, sample := filepath.Join(profilesDir, notInFileNames.ReplaceAllString(m.name, "-")+".pprof"), m.sample
	m.sample = func(ctx context.Context, t *trial) (float64, error) {
		// The warm-up loads the tokenizer and first touches the tables' pages, once in a router's life.
		if t.round == 0 && t.router.Name == path {
			t.router.Signal(syscall.SIGUSR1)
		}
		return sample(ctx, t)
	}
	routers := []*harness.Router{ownRouter(diagnosisOn, tokenizes), ownRouter(diagnosisOff, tokenizes), ownRouter(path, tokenizes)}
	r, err := m.run(ctx, routers, s.rounds, tokenizer)
	if err != nil {
		return err
	}
	out, err := exec.CommandContext(ctx, "go", "tool", "pprof", "-top", "-nodefraction=0", "-focus="+diagnosisFrames, path).CombinedOutput()
	match := profileShare.FindSubmatch(out)
	if match == nil {
		return errors.Join(fmt.Errorf("%s: go tool pprof gave no share:\n%s", m.name, out), err)
	}
	percent, err := strconv.ParseFloat(string(match[1]), 64)
	s.Rows = append(s.Rows, profiledRow{r, percent})
	return err
}

func (s *diagnosisSuite) Print(page *harness.Page) {
	page.Table("Measure", "With diagnosis", "Its share of the profile", "÷ without it (range)")
	for _, r := range s.Rows {
		page.Row(r.Measure, fmt.Sprintf("%.0f %s", harness.Median(r.Samples[0]), r.Unit), fmt.Sprintf("%.1f%%", r.ProfilePercent), r.ratioTo(1))
	}
	page.Linef("")
	page.Table("Live heap of diagnosis, one model", "")
	page.Row("8 workers, 8 clients, generated ids", fmt.Sprintf("%.1f MB", s.UsualHeapMB))
	page.Row("Every bound reached", fmt.Sprintf("%.1f MB", s.MaxHeapMB))
}

// stampedChats give diagnosis the most to do: it finds and places a change in each.
func stampedChats(size, count int) sampler {
	return func(ctx context.Context, t *trial) (float64, error) {
		system := t.message("system", size*9/10)
		return t.playChats(ctx, count, func() string {
			return strings.Replace(system, `"content":"`, `"content":"It is `+time.Now().Format(time.RFC3339Nano)+". ", 1) + "," + t.message("user", size/10)
		})
	}
}

// streamedChats counts a request's whole cost, its answer's events included.
func streamedChats(count, events int) sampler {
	return func(ctx context.Context, t *trial) (float64, error) {
		return t.cpuPer(count, func() error {
			return t.withStreams(ctx, count, events, 15*time.Millisecond, func(flow func() error) error { return flow() })
		})
	}
}

// ownRouter runs this program as the router, since warmpath has no flag for a profile.
func ownRouter(mode string, tokenizes bool) *harness.Router {
	self, _ := os.Executable() // without it, starting fails
	return &harness.Router{
		Name: mode, Command: []string{self, ServeCommand, mode}, StopSignal: syscall.SIGTERM, NoTokenizer: !tokenizes,
		Arguments: func(e harness.Endpoints) ([]string, error) { return append([]string{e.Port}, e.WorkerURLs...), nil },
	}
}

// Serve is the other end of ownRouter. It takes a mode, a port and workers, and begins any profile at SIGUSR1.
func Serve(ctx context.Context, args []string) error {
	if len(args) < 3 {
		return errors.New(ServeCommand + " is for the diagnosis suite to start")
	}
	mode := args[0]
	r, err := router.New(router.Options{WorkerURLs: args[2:], DisableDiagnosis: mode == diagnosisOff, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:"+args[1])
	if err != nil {
		return err
	}
	if mode != diagnosisOn && mode != diagnosisOff {
		file, err := os.Create(mode)
		if err != nil {
			return err
		}
		defer file.Close()
		warm := make(chan os.Signal, 1)
		signal.Notify(warm, syscall.SIGUSR1)
		go func() {
			<-warm
			_ = pprof.StartCPUProfile(file) // fails only if one is running
		}()
		defer pprof.StopCPUProfile()
	}
	context.AfterFunc(ctx, func() { _ = r.Shutdown(ctx) }) // nothing is in flight
	return r.Serve(listener, nil)
}

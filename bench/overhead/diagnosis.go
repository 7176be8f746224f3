package overhead

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/warmpath/warmpath/bench/harness"
)

const (
	// diagnosisFrames matches the functions that run only for diagnosis. What they call counts too.
	diagnosisFrames = `observe/diagnosis[./]|prompt\.\(\*Reader\)\.sketch|gateway\.clientName|\(\*Scheduler\)\.Explain`
	profilesDir     = harness.WorkDir + "/profiles"
)

var (
	profileShare = regexp.MustCompile(`accounting for \S+, ([\d.]+)% of`)

	diagnosisMeasures = []measure{
		smallChat, manyWorkers, growingTurn,
		{name: "CPU per 10 KB chat", sample: chats(10_000, 1600)},
		{name: "CPU per 100 KB chat", sample: chats(100_000, 320)},
		{name: "CPU per 2 KB chat with a timestamp", sample: stampedChats(2_000, 4000)},
		{name: "CPU per 1 KB chat, 32 tokens streamed", sample: streamedChats(400, 32)},
	}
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
	if err := errors.Join(s.loadModel(ctx), os.MkdirAll(profilesDir, 0o750)); err != nil {
		return err
	}
	empty, err := os.MkdirTemp("", "no-tokenizer")
	if err != nil {
		return err
	}
	defer os.RemoveAll(empty)
	for _, dir := range []string{s.model.tokenizer, empty} {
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
	path := profilePath(profilesDir, m)
	routers := []*harness.Router{ownRouter("on", ""), ownRouter("off", "", "--disable-diagnosis"), ownRouter("profiled", path)}
	for _, r := range routers {
		r.NoTokenizer = !tokenizes
	}
	rows, err := m.run(ctx, routers, s.rounds, model{tokenizer, s.model.encoder})
	if err != nil {
		return err
	}
	out, err := exec.CommandContext(ctx, "go", "tool", "pprof", "-top", "-nodefraction=0", "-focus="+diagnosisFrames, path).CombinedOutput()
	match := profileShare.FindSubmatch(out)
	if match == nil {
		return errors.Join(fmt.Errorf("%s: go tool pprof gave no share:\n%s", m.name, out), err)
	}
	percent, err := strconv.ParseFloat(string(match[1]), 64)
	s.Rows = append(s.Rows, profiledRow{rows[0], percent})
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
	return func(ctx context.Context, t *trial) error {
		system := t.message("system", size*9/10)
		return traffic{chatAPI, count, func(w writer) conversation {
			stamped := strings.Replace(system, `"content":"`, `"content":"It is `+time.Now().Format(time.RFC3339Nano)+". ", 1)
			return conversation{chatBody(stamped+","+w.message("user", size/10), false)}
		}, false}.cpu(ctx, t)
	}
}

// streamedChats counts a request's whole cost, its answer's events included.
func streamedChats(count, events int) sampler {
	return func(ctx context.Context, t *trial) error {
		return t.noteCPU("", count, func() error {
			return t.withStreams(ctx, count, events, 15*time.Millisecond, func(flow func() error) error { return flow() })
		})
	}
}

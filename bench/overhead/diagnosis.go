//go:build linux

package main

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

	warmpath "github.com/warmpath/warmpath/router"
)

// serveArgument makes this program a router: with a mode, a port and workers.
const serveArgument = "serve-for-diagnosis"

// diagnosisFrames matches every function that runs only for diagnosis.
const diagnosisFrames = `internal/observe/diagnosis|prompt\.\(\*Reader\)\.sketch|\.clientName|\.Explain|\.Costs`

const profilesDir = ".cache/bench/profiles"

var (
	profileShare   = regexp.MustCompile(`accounting for \S+, ([\d.]+)% of`)
	notInFileNames = regexp.MustCompile(`\W+`)
)

// measureDiagnosis prints its share of the router's CPU in two ways. A profile is
// precise, but does not see the collector's work. Paired rounds see all, noise included.
func measureDiagnosis(ctx context.Context, rounds int, wanted *regexp.Regexp, text prose, tokenizer string) error {
	profiles, err := filepath.Abs(profilesDir)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(profiles, 0o750); err != nil {
		return err
	}
	stamped := measure{name: "CPU per 2 KB chat with a timestamp", unit: "µs", wholeAnswers: true, sample: text.stampedChats(2_000, 4000)}
	streamed := measure{name: "CPU per 1 KB chat, 32 tokens streamed", unit: "µs", sample: text.streamedChats(400, 32)}
	perRequest := slices.DeleteFunc(measures(text), func(m measure) bool { return !m.wholeAnswers })
	empty, err := os.MkdirTemp("", "no-tokenizer")
	if err != nil {
		return err
	}
	defer os.RemoveAll(empty)
	fmt.Println("| Measure | With diagnosis | Its share of the profile | ÷ without it (range) |")
	fmt.Println("|---|---|---|---|")
	for _, dir := range []string{tokenizer, empty} {
		for _, m := range append(perRequest, stamped, streamed) {
			if m.name += map[string]string{empty: ", no tokenizer"}[dir]; !wanted.MatchString(m.name) {
				continue
			}
			profile := filepath.Join(profiles, notInFileNames.ReplaceAllString(m.name, "-")+".pprof")
			samples, err := m.run(ctx, []router{ownRouter("on", dir != empty), ownRouter("off", dir != empty), ownRouter(profile, dir != empty)}, rounds, dir)
			if err != nil {
				return fmt.Errorf("%s: %w", m.name, err)
			}
			share, err := diagnosisShare(ctx, profile)
			if err != nil {
				return fmt.Errorf("%s: %w", m.name, err)
			}
			fmt.Printf("| %s | %.0f %s | %.1f%% | %s |\n", m.name, median(samples[0]), m.unit, share, ratio(samples[0], samples[1]))
		}
	}
	printDiagnosisMemory(text)
	return nil
}

// stampedChats give diagnosis the most to do: it finds and places a change in each.
func (p prose) stampedChats(size, count int) sampler {
	return func(ctx context.Context, router *process, _ *fleet) (float64, error) {
		system, bodies := p.message("system", size*9/10), make([][][]byte, clients)
		for i := range count {
			stamped := strings.Replace(system, `"content":"`, `"content":"It is `+time.Now().Format(time.RFC3339Nano)+". ", 1)
			bodies[i%clients] = append(bodies[i%clients], chatBody(stamped+","+p.message("user", size/10), false))
		}
		return router.play(ctx, bodies)
	}
}

// streamedChats counts a request's whole cost, its answer's events included.
func (p prose) streamedChats(count, events int) sampler {
	return func(ctx context.Context, router *process, workers *fleet) (float64, error) {
		return router.cpuPer(func() (int, error) {
			return count, p.withStreams(ctx, router, workers, count, &show{events: events, interval: 15 * time.Millisecond}, func(flow func()) error {
				flow()
				return nil
			})
		})
	}
}

// ownRouter runs this program as the router. The mode is on, off, or the path for a profile.
func ownRouter(mode string, tokenizes bool) router {
	r := routers[0]
	if r.stopSignal = syscall.SIGTERM; filepath.IsAbs(mode) {
		r.warmSignal = syscall.SIGUSR1
	}
	r.command = func(_, port, _ string, workerURLs []string) ([]string, error) {
		self, err := os.Executable()
		return append([]string{self, serveArgument, mode, port}, workerURLs...), err
	}
	if !tokenizes {
		r.readyText = func(workers int) []string { return slices.Repeat([]string{`"is_healthy":true`}, workers) }
	}
	return r
}

func serveForDiagnosis(ctx context.Context, mode, port string, workerURLs []string) error {
	r, err := warmpath.New(warmpath.Options{WorkerURLs: workerURLs, DisableDiagnosis: mode == "off", Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:"+port)
	if err != nil {
		return err
	}
	if filepath.IsAbs(mode) {
		file, err := os.Create(mode)
		if err != nil {
			return err
		}
		defer file.Close()
		// The warm-up loads the tokenizer and first touches the tables' pages, once in a router's life.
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

// diagnosisShare is in percent.
func diagnosisShare(ctx context.Context, profile string) (float64, error) {
	out, err := exec.CommandContext(ctx, "go", "tool", "pprof", "-top", "-nodefraction=0", "-focus="+diagnosisFrames, profile).CombinedOutput()
	match := profileShare.FindSubmatch(out)
	if match == nil {
		return 0, errors.Join(fmt.Errorf("go tool pprof gave no share:\n%s", out), err)
	}
	return strconv.ParseFloat(string(match[1]), 64)
}

package bench

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/base/text"
	"github.com/warmpath/warmpath/internal/cli/command"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/steady"
	"github.com/warmpath/warmpath/internal/lab/trace"
	"github.com/warmpath/warmpath/internal/prompt"
)

const (
	trafficGroup = "Traffic"
	maxRequests  = 5_000_000
	// Times are kept in nanoseconds, which hold 292 years.
	maxRunSeconds = 100 * 365 * 24 * 3600
)

// trafficFlags choose what is sent, how fast, and what each request is owed.
type trafficFlags struct {
	workloads, traces []string
	rates             []float64
	requests, clients int
	bursts            bool
	duration          time.Duration
	seedTexts         []string
	reading           trace.Options
	timeUnit          string
	tokenizerPath     string
	limits            replay.Limits

	// workloadTime, if set, sizes a workload for which no size was given.
	workloadTime time.Duration
	// notes say what reading the files had to assume.
	notes []string
}

func (t *trafficFlags) declare(fs *flags.Set, defaultRate, defaultSize string, seeds ...string) {
	t.seedTexts, t.reading.Pause = seeds, trace.UsualPause
	fs.Group(trafficGroup)
	fs.Strings(&t.workloads, "workload", "Generated traffic").OneOf(replay.WorkloadNames()...).Placeholder("NAME")
	fs.Strings(&t.traces, "trace", "A file of traffic: from --record-trace, OpenAI request bodies, a trace of Mooncake, Qwen-Bailian, Azure or BurstGPT, "+
		"ShareGPT's conversations, or coding sessions, which may be a folder").
		Placeholder("FILE")
	fs.Floats(&t.rates, "rate", "Requests a second, on average over a run; each rate is a run").Range(slowestRate, 1e7).DefaultText(defaultRate)
	fs.Int(&t.clients, "clients", "In place of a rate, play this many sessions at once; the next starts when one ends").Range(1, replay.MaxClients).DefaultText("")
	fs.Bool(&t.bursts, "bursts", "Triple the rate for 30 s in every 300, at the same mean")
	fs.Int(&t.requests, "requests", "Requests in a run; of a file, the first ones, or coding sessions repeated").Range(1, maxRequests).DefaultText(defaultSize)
	fs.Seconds(&t.duration, "duration-secs", "Size a run by how long sessions keep starting, on the workers' clock").Positive().DefaultText("")
	fs.Strings(&t.seedTexts, "seeds", "Each seed is a run, and the results show the spread").Placeholder("N").Check(func(text string) error {
		if _, err := strconv.ParseUint(text, 10, 53); err != nil {
			return fmt.Errorf("%s is not a seed; give whole numbers with spaces between, such as 1 2 3", flags.Quote(text))
		}
		return nil
	})
	fs.Seconds(&t.limits.FirstToken, "ttft-limit-secs", "Time to first token that a request is owed").Positive().DefaultText("2 or 5, by workload; 5 for a file")
	fs.Milliseconds(&t.limits.PerToken, "tpot-limit-ms", "Time per output token that it is owed").Positive().DefaultText("50")
	fs.String(&t.tokenizerPath, trace.TokenizerFlag, "Counts the tokens of request bodies and conversations: a folder with a tokenizer.json, or a Hugging Face model name").
		Placeholder("DIR|NAME").DefaultText("4 bytes a token")
	fs.Int(&t.reading.BlockTokens, trace.BlockTokensFlag, "Tokens that each of a file's hash_ids covers").Range(1, 1<<20).DefaultText("512; 16 for Qwen-Bailian")
	fs.String(&t.timeUnit, trace.TimeUnitFlag, "The unit of a file's timestamps, if they are numbers").OneOf("s", "ms", "us", "ns").
		Placeholder("UNIT").DefaultText("the format's own, or a Unix time's")
	fs.Seconds(&t.reading.Pause, trace.PauseFlag, "Time from an answer to the next turn of a ShareGPT conversation").Range(0, 3600)
}

func (t *trafficFlags) seeds() (seeds []uint64) {
	for _, text := range t.seedTexts {
		seed, _ := strconv.ParseUint(text, 10, 64) // the flag has checked it
		seeds = append(seeds, seed)
	}
	return withoutRepeats(seeds)
}

// traffic is one workload or file.
type traffic struct {
	name     string
	workload replay.Workload // zero for a file
	limits   replay.Limits
	// ownRate is a file's, if it has times.
	ownRate  float64
	sessions replay.Traffic
	bodies   map[uint64]replay.Body
	// file is nil for a workload. Only a search has a recording, which extends it.
	file      *trace.Trace
	recording *steady.Recording
}

// load reads the files and tells what it found. The bodies in them are kept only if they will be sent.
func (t *trafficFlags) load(ctx context.Context, fs *flags.Set, sendsBodies bool, log io.Writer) ([]*traffic, error) {
	switch {
	case len(t.workloads)+len(t.traces) == 0:
		return nil, flags.Usagef("no traffic; write --workload rag, or --trace FILE ('warmpath bench' lists the workloads)")
	case t.requests > 0 && t.duration > 0:
		return nil, flags.Usagef("--requests and --duration-secs both set the size of a run; remove one")
	}
	if t.clients > 0 {
		if err := refuseFlags(fs, "with --clients, who set their own pace; remove one of the two", "rate", "duration-secs", "bursts"); err != nil {
			return nil, err
		}
	}
	t.rates = withoutRepeats(t.rates)
	var all []*traffic
	for _, name := range withoutRepeats(t.workloads) {
		workload, err := replay.Lookup(name)
		if err != nil {
			return nil, err
		}
		all = append(all, &traffic{name: name, workload: workload, limits: workload.Limits, sessions: t.generate(workload, 0)})
	}
	files, usedFlags, err := t.readFiles(ctx, sendsBodies, log)
	if err != nil {
		return nil, err
	}
	all = append(all, files...)
	for _, one := range all {
		one.limits = replay.Limits{FirstToken: cmp.Or(t.limits.FirstToken, one.limits.FirstToken), PerToken: cmp.Or(t.limits.PerToken, one.limits.PerToken)}
		one.sessions = t.paced(one.sessions)
	}
	for _, flag := range [][2]string{
		{trace.TokenizerFlag, "of request bodies or conversations"}, {trace.BlockTokensFlag, "with hash_ids"},
		{trace.TimeUnitFlag, "whose timestamps are numbers"}, {trace.PauseFlag, "of ShareGPT conversations"},
	} {
		if !slices.Contains(usedFlags, flag[0]) {
			err = cmp.Or(err, refuseFlags(fs, "without a --trace "+flag[1]+"; remove it", flag[0]))
		}
	}
	return all, err
}

func (t *trafficFlags) generate(workload replay.Workload, sizedForWorkers int) replay.Traffic {
	return func(rate float64, workers int, seed uint64) []replay.Session {
		own := workload.Requests * max(workers, sizedForWorkers) / replay.ReferenceWorkers
		return workload.Traffic(t.size(rate, own, workload.MeanTurns()))(rate, workers, seed)
	}
}

func (t *trafficFlags) repeat(recorded []replay.Session) replay.Traffic {
	own := replay.CountRequests(recorded)
	return func(rate float64, workers int, seed uint64) []replay.Session {
		return replay.Repeated(recorded, t.size(rate, own, float64(own)/float64(len(recorded))))(rate, workers, seed)
	}
}

// size is the number of requests in a run of traffic that can have any length.
func (t *trafficFlags) size(rate float64, ownRequests int, meanTurns float64) int {
	requests, forClients := float64(ownRequests), replay.SessionsPerClient*float64(t.clients)*meanTurns
	switch duration := cmp.Or(t.duration, t.workloadTime); {
	case t.requests > 0:
		return t.requests
	case duration > 0 && t.clients > 0:
		requests = 0
	case duration > 0:
		requests = rate * duration.Seconds()
	}
	return int(min(math.Ceil(max(requests, forClients)), maxRequests))
}

// paced applies --bursts and --clients. A closed loop has no rate, and uses only the order of the starts.
func (t *trafficFlags) paced(even replay.Traffic) replay.Traffic {
	switch {
	case t.bursts:
		return replay.InBursts(even)
	case t.clients > 0:
		return func(_ float64, workers int, seed uint64) []replay.Session { return even(1, workers, seed) }
	}
	return even
}

func (t *trafficFlags) readFiles(ctx context.Context, sendsBodies bool, log io.Writer) (all []*traffic, usedFlags []string, err error) {
	options := t.reading
	options.Requests, options.KeepBodies = t.requests, sendsBodies
	options.TimeUnit, _ = time.ParseDuration("1" + t.timeUnit) // zero without a unit
	if t.tokenizerPath != "" && len(t.traces) > 0 {
		options.Encoder, err = command.LoadEncoder(ctx, t.tokenizerPath, prompt.Rendering{})
		if err != nil {
			return nil, nil, err
		}
	}
	for _, path := range withoutRepeats(t.traces) {
		file, err := trace.Read(ctx, path, options)
		if err != nil {
			return nil, nil, err
		}
		one := &traffic{
			name: filepath.Base(path), limits: replay.LongPromptLimits(), ownRate: replay.Rate(file.Sessions),
			sessions: t.cut(replay.Scaled(file.Sessions)), bodies: file.Bodies, file: file,
		}
		if file.Repeatable {
			one.sessions = t.repeat(file.Sessions)
		}
		if slices.ContainsFunc(all, func(other *traffic) bool { return other.name == one.name }) || slices.Contains(t.workloads, one.name) {
			return nil, nil, flags.Usagef("--trace: results go by a file's name, and %s is used twice; rename one", flags.Quote(one.name))
		}
		requests, pace := replay.CountRequests(file.Sessions), "without times"
		if one.ownRate > 0 {
			pace = fmt.Sprintf("at %.3g a second", one.ownRate)
		}
		if slowest := slices.Min(append([]float64{math.Inf(1)}, t.rates...)); float64(requests)/slowest > maxRunSeconds {
			return nil, nil, flags.Usagef("--rate: %v a second would stretch %s over a century; give a higher one", slowest, path)
		}
		fmt.Fprintln(log, strings.Join(append([]string{fmt.Sprintf("%s: %s, %d requests %s.", text.Printable(path), file.Format, requests, pace)}, file.Notes...), "\n  "))
		if len(file.Notes) > 0 {
			t.notes = append(t.notes, one.name+": "+strings.Join(file.Notes, " "))
		}
		all, usedFlags = append(all, one), append(usedFlags, file.Flags...)
	}
	return all, usedFlags, nil
}

// cut applies --duration-secs to a file.
func (t *trafficFlags) cut(whole replay.Traffic) replay.Traffic {
	duration := t.duration
	return func(rate float64, workers int, seed uint64) []replay.Session {
		sessions := whole(rate, workers, seed)
		if late := slices.IndexFunc(sessions, func(s replay.Session) bool { return s.Start > duration }); duration > 0 && late >= 0 {
			return sessions[:max(1, late)]
		}
		return sessions
	}
}

// ratesFor returns the rates asked for, or else the file's own. That of a closed loop is zero.
func (t *trafficFlags) ratesFor(one *traffic) ([]float64, error) {
	switch {
	case t.clients > 0:
		return []float64{0}, nil
	case len(t.rates) > 0:
		return t.rates, nil
	case one.ownRate > 0:
		return []float64{one.ownRate}, nil
	}
	return nil, flags.Usagef("%s has no rate of its own; give one with --rate, or give --clients", one.name)
}

package contest

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// A contender is a router with its settings.
type contender struct {
	name   string
	router *harness.Router
	// flags holds the settings for each workload, or under "" for any other.
	// A time that is written like <5s> is on the workers' clock.
	flags map[string]string
}

var (
	routers = []*harness.Router{harness.Warmpath, harness.SGLangRouter, harness.SMG, harness.VLLMRouter, harness.Dynamo}

	ours = &contender{name: "warmpath", router: harness.Warmpath}
	// patient may hold a request for as long as the peers' schedulers do.
	patient      = &contender{"warmpath, longer holds", harness.Warmpath, map[string]string{"": "--max-hold-secs <1800s>"}}
	roundRobin   = &contender{"round robin", harness.Warmpath, map[string]string{"": "--policy round_robin"}}
	baseline     = &contender{name: "sglang_router", router: harness.SGLangRouter}
	peerDefaults = []*contender{
		baseline, {name: "smg", router: harness.SMG}, {name: "vllm-router", router: harness.VLLMRouter}, {name: "dynamo", router: harness.Dynamo},
	}
)

// timers has the default timers that bear on routing and take whole seconds. They
// are divided by the workers' speed, so that they keep their meaning.
var timers = map[*harness.Router][]struct {
	flag    string
	seconds float64
}{
	harness.SGLangRouter: {{"--eviction-interval-secs", 60}},
	harness.SMG:          {{"--eviction-interval-secs", 60}, {"--load-monitor-interval", 10}, {"--worker-warmup-secs", 60}},
	harness.VLLMRouter:   {{"--eviction-interval-secs", 120}},
}

// sessionHeaders is where each peer looks for a session's id. warmpath is not told.
var sessionHeaders = map[*harness.Router][]string{
	harness.SGLangRouter: {"X-Smg-Routing-Key"},
	harness.SMG:          {"X-Smg-Routing-Key"},
	harness.VLLMRouter:   {"X-Session-Id"},
	harness.Dynamo:       {dynamoSession},
}

const dynamoSession = "X-Dynamo-Session-Id"

// A fleet is what a router may be told of its workers.
type fleet struct {
	urls []string
	// events has the address of each worker's cache events, if they publish any.
	events              []string
	model, tokenizerDir string
	poolTokens          int
	speed               float64
}

func (c *contender) settings(workload string) string { return cmp.Or(c.flags[workload], c.flags[""]) }

// readsEvents is true of the routers that the workers must publish cache events for.
func (c *contender) readsEvents(workload string) bool {
	return c.router == harness.Dynamo || strings.Contains(c.settings(workload), "kv_aware")
}

var workersTime = regexp.MustCompile(`<[\d.e-]+s>`)

// arguments are the settings, any timer that they leave out, and what the router cannot find out for itself.
func (c *contender) arguments(workload string, f fleet) (args []string) {
	settings := strings.Fields(workersTime.ReplaceAllStringFunc(c.settings(workload), func(text string) string {
		seconds, _ := strconv.ParseFloat(text[1:len(text)-2], 64) // the router will refuse a zero
		return strconv.FormatFloat(replay.Significant(seconds/f.speed, 6), 'f', -1, 64)
	}))
	switch {
	case c.router == harness.SGLangRouter: // It would ask the Hugging Face hub for one, though over HTTP it routes on characters.
		args = []string{"--tokenizer-path", f.tokenizerDir}
	case c.router == harness.Dynamo:
		args = []string{"--tokenizer-path", f.tokenizerDir, "--pool-tokens", strconv.Itoa(f.poolTokens)}
	case c == ours && f.speed != 1:
		args = []string{"--max-hold-secs", fmt.Sprint(dispatch.DefaultMaxHold.Seconds() / f.speed)}
	}
	if c.readsEvents(workload) {
		args = append(args, "--kv-event-model", f.model, "--kv-event-block-size", strconv.Itoa(eventBlockTokens))
		for i, address := range f.events {
			args = append(args, "--kv-event-source", f.urls[i]+"=tcp://"+address)
		}
	}
	for _, timer := range timers[c.router] {
		if !slices.Contains(settings, timer.flag) {
			args = append(args, timer.flag, fmt.Sprint(max(1, math.Round(timer.seconds/f.speed))))
		}
	}
	return append(args, settings...)
}

// A client sends traffic as one contender likes it best.
type client struct {
	replay.Driver
	// endsSessions is for Dynamo's scheduler, which keeps room for a session until it is told of the end.
	endsSessions bool
}

func (c *contender) client(workload, url string, f fleet) client {
	return client{
		replay.Driver{URL: url, Model: f.model, Speed: f.speed, SessionHeaders: sessionHeaders[c.router]},
		strings.Contains(c.settings(workload), "--thunderagent"),
	}
}

// inClass adds Dynamo's names for a class. The driver sends SMG's, which warmpath reads too.
func (c client) inClass(class record.Class) client {
	if class == record.ClassInteractive && slices.Contains(c.SessionHeaders, dynamoSession) {
		c.Header = http.Header{"X-Dynamo-Request-Strict-Priority": {"1"}}
	}
	return c
}

func (c client) run(ctx context.Context, sessions []replay.Session) ([]replay.Result, error) {
	driver := c.Driver
	driver.OnResult = func(result replay.Result) {
		if c.endsSessions && (result.Closes || result.Err != nil) {
			c.endSession(ctx, result.Session)
		}
		if c.OnResult != nil {
			c.OnResult(result)
		}
	}
	return driver.Run(ctx, sessions)
}

// endSession sends a request that the scheduler takes as news, and does not answer.
func (c client) endSession(ctx context.Context, session int) {
	last := replay.Driver{URL: c.URL, Model: c.Model, Header: http.Header{dynamoSession: {c.SessionID(session)}, "X-Dynamo-Session-Final": {"true"}}}
	_, _ = last.Run(ctx, []replay.Session{{Turns: []replay.Turn{{Input: replay.Segment{Tokens: 1}, OutputTokens: 1}}}}) // its only error is the context's
}

func declareTries(fs *flags.Set, tries *[]*contender) {
	fs.Each(func(text string) error {
		try, err := parseContender(text)
		*tries = append(*tries, try)
		return err
	}, "try", "Run these in place of the contenders, such as 'smg --policy least_load'. A time written like <5s> is divided by the workers' speed").Placeholder("'ROUTER FLAGS'")
}

// parseContender reads a router's name and its flags.
func parseContender(text string) (*contender, error) {
	text = strings.TrimSpace(text)
	name, settings, _ := strings.Cut(text, " ")
	var names []string
	for _, r := range routers {
		if r.Name == name {
			return &contender{text, r, map[string]string{"": settings}}, nil
		}
		names = append(names, r.Name)
	}
	return nil, fmt.Errorf("unknown router %q; start with one of %s", name, strings.Join(names, ", "))
}

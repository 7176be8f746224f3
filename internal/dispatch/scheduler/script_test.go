package scheduler_test

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/warmpath/warmpath/internal/dispatch/scheduler"
	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/policies"
)

// TestStories runs the scripts in testdata. Workers are w1, w2 and so on. A
// prompt such as A:2048,B:100 is the first 2,048 tokens of text A, then 100 of B.
//
//	policy always=INDEX             start again, with a policy that has one answer
//	reload POLICY [sticky=SECONDS]  change to a built-in policy
//	join|capacity WORKER [tokens=N] [page=N]
//	leave|restart|flush|load WORKER
//	after DURATION
//	place REQUEST prompt=P [on=WORKER] [key=N] [whole] [quotes] [hidden|aliased] [mirror] [many]
//	                                whole: not streamed; mirror: another router's, on that worker
//	explain last                    the candidates of the last placement
//	token REQUEST
//	finish REQUEST [output=N] [cached=N] [extra=N] [refused|abandoned]    extra: prompt tokens that only the worker counts
//	serve REQUEST ...               place, token and finish
//	events WORKER [complete|partial|off]    follow them, after a reset if one is named
//	store|remove WORKER prompt=P [from=N] [host|both]    an event, for the tokens from N on
//	indexing WORKER
//	report WORKER requests=N [queued=N]
//	prefill REQUEST ... ms=N        place, wait that long, token and finish
//	pace WORKER                     its time to prefill 1,000 tokens
//	replies WORKER [served=N] [refused=N] [excused]    count them, and say if it is an outlier
func TestStories(t *testing.T) {
	commands := map[string]func(*testscript.TestScript, bool, []string){}
	for _, verb := range strings.Fields("policy reload join capacity leave restart flush load after place token finish serve explain events store remove indexing report prefill pace replies") {
		commands[verb] = func(ts *testscript.TestScript, _ bool, args []string) {
			ts.Value(storyKey{}).(*story).run(command{ts, verb, args})
		}
	}
	testscript.Run(t, testscript.Params{Dir: "testdata", Cmds: commands, Setup: func(env *testscript.Env) error {
		env.Values[storyKey{}] = &story{Scheduler: scheduler.New(scheduler.Options{}), now: epoch, leases: map[string]*scheduler.Lease{}}
		return nil
	}})
}

type storyKey struct{}

type story struct {
	*scheduler.Scheduler
	now    time.Time
	leases map[string]*scheduler.Lease
}

type always int

func (index always) Pick(*policies.Request, []policies.Candidate) policies.Choice {
	return policies.Choice{Index: int(index), Reason: policies.ReasonCacheHit}
}

func (s *story) run(c command) {
	switch name := c.args[0]; c.verb {
	case "policy":
		s.Scheduler = scheduler.New(scheduler.Options{Policy: always(c.number("always"))})
	case "reload":
		policy, err := policies.New(name, policies.Options{})
		c.Check(err)
		s.SetPolicy(policy, time.Duration(c.number("sticky"))*time.Second)
	case "join":
		s.Join(s.now, c.worker(name), c.number("tokens"))
		s.SetPageTokens(c.worker(name), c.number("page"))
	case "capacity":
		s.SetCapacity(c.worker(name), c.number("tokens"))
	case "leave":
		s.Leave(c.worker(name))
	case "restart":
		s.Restart(s.now, c.worker(name))
	case "flush":
		s.Flush(c.worker(name))
	case "load":
		load := s.Load(c.worker(name))
		fmt.Fprintf(c.Stdout(), "open=%d queued=%d cached=%d capacity=%d others=%d\n",
			load.Open, load.QueuedTokens, load.CachedTokens, load.CapacityTokens, load.OthersOpen)
	case "after":
		duration, err := time.ParseDuration(name)
		c.Check(err)
		s.now = s.now.Add(duration)
	case "place":
		s.place(c)
	case "token":
		s.FirstToken(s.now, s.leases[name])
	case "finish":
		s.finish(c)
	case "explain":
		candidates, _, _ := s.Explain(func(scheduler.WorkerID) record.Exclusion { return record.ExcludedDown })
		for i, candidate := range candidates {
			fmt.Fprintf(c.Stdout(), "w%d: matched=%d open=%d queued=%d\n", i+1, candidate.MatchedTokens, candidate.Open, candidate.QueuedTokens)
		}
	case "events":
		if c.has("complete") || c.has("partial") {
			s.ResetEvents(c.worker(name), c.has("complete"))
		}
		s.FollowEvents(c.worker(name), !c.has("off"))
	case "store", "remove":
		s.Confirm(s.now, c.worker(name), c.blocks())
	case "indexing":
		fmt.Fprintf(c.Stdout(), "%+v\n", s.Indexing(c.worker(name)))
	case "report":
		others := s.ReportLoad(s.now, c.worker(name), scheduler.Report{Requests: c.number("requests"), QueuedTokens: c.number("queued")})
		fmt.Fprintf(c.Stdout(), "others=%v\n", others)
	case "serve", "prefill":
		s.place(c)
		s.now = s.now.Add(time.Duration(c.number("ms")) * time.Millisecond)
		s.FirstToken(s.now, s.leases[name])
		s.finish(c)
	case "pace":
		fmt.Fprintln(c.Stdout(), s.PrefillTime(c.worker(name), 1000).Round(time.Millisecond))
	case "replies":
		s.replies(c, c.worker(name))
	}
}

func (s *story) replies(c command, id scheduler.WorkerID) {
	for range c.number("served") {
		s.NoteReply(id, false)
	}
	for range c.number("refused") {
		s.NoteReply(id, true)
		if c.has("excused") {
			s.Excuse(id)
		}
	}
	fmt.Fprintf(c.Stdout(), "outlier=%v\n", s.IsOutlier(id, func(scheduler.WorkerID) bool { return true }))
}

func (s *story) place(c command) {
	request := scheduler.Request{Prompt: c.prompt(), Stream: !c.has("whole"), QuotesAnswer: c.has("quotes"), RoutingKey: uint64(c.number("key"))}
	if on := c.value("on"); on != "" {
		request.Eligible = func(id scheduler.WorkerID) bool { return id == c.worker(on) }
	}
	switch {
	case c.has("aliased"):
		request.Visibility = record.Aliased
	case !c.has("hidden"):
		request.Visibility = record.Visible
	}
	request.Many = c.has("many")
	var lease *scheduler.Lease
	if c.has("mirror") {
		lease = s.Mirror(s.now, c.worker(c.value("on")), request)
	} else {
		lease = s.Place(s.now, request)
	}
	s.leases[c.args[0]] = lease
	if lease == nil {
		fmt.Fprintln(c.Stdout(), "no worker")
		return
	}
	fmt.Fprintf(c.Stdout(), "worker=w%d matched=%d reason=%s\n", lease.Worker, lease.MatchedTokens, lease.Reason)
}

func (s *story) finish(c command) {
	lease := s.leases[c.args[0]]
	outcome := scheduler.Outcome{
		OutputTokens: c.number("output"), PromptTokens: lease.PromptTokens + c.number("extra"),
		CachedTokens: c.number("cached"), Reported: c.value("cached") != "",
	}
	if c.has("refused") {
		outcome.Result = scheduler.Refused
	} else if c.has("abandoned") {
		outcome.Result = scheduler.Abandoned
	}
	s.Finish(s.now, lease, outcome)
}

type command struct {
	*testscript.TestScript
	verb string
	args []string
}

func (c command) has(word string) bool { return slices.Contains(c.args, word) }

func (c command) value(key string) string {
	for _, arg := range c.args {
		if value, ok := strings.CutPrefix(arg, key+"="); ok {
			return value
		}
	}
	return ""
}

func (c command) number(key string) int {
	if c.value(key) == "" {
		return 0
	}
	return c.parse(c.value(key))
}

func (c command) parse(digits string) int {
	n, err := strconv.Atoi(digits)
	c.Check(err)
	return n
}

func (c command) worker(name string) scheduler.WorkerID {
	return scheduler.WorkerID(c.parse(strings.TrimPrefix(name, "w")))
}

func (c command) prompt() index.Prompt {
	if c.value("prompt") == "" {
		return index.Prompt{}
	}
	var tokens []uint32
	for part := range strings.SplitSeq(c.value("prompt"), ",") {
		text, length, _ := strings.Cut(part, ":")
		for i := range uint32(c.parse(length)) {
			tokens = append(tokens, crc32.ChecksumIEEE([]byte(text))+i)
		}
	}
	if c.has("aliased") {
		return index.FromTokens([]byte("adapter"), tokens)
	}
	return index.FromTokens(nil, tokens)
}

func (c command) blocks() (blocks []scheduler.Block) {
	tiers := scheduler.OnDevice
	switch {
	case c.verb == "remove":
		tiers = 0
	case c.has("host"):
		tiers = scheduler.OnHost
	case c.has("both"):
		tiers |= scheduler.OnHost
	}
	prompt := c.prompt()
	for end := index.BlockTokens; end <= prompt.Tokens(); end += index.BlockTokens {
		if end > c.number("from") {
			blocks = append(blocks, scheduler.Block{Key: prompt.PrefixKey(end), Tiers: tiers})
		}
	}
	return blocks
}

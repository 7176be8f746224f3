// Package experiment is "warmpath experiment", which compares two policies or groups of workers on a running router's traffic.
package experiment

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/base/text"
	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/cli/command"
	"github.com/warmpath/warmpath/internal/cli/flags"
	abtest "github.com/warmpath/warmpath/internal/experiment"
)

const (
	experimentsPath = "/warmpath/experiments"

	help = `Compare two policies, two settings of one, or two groups of workers on a running router's traffic.

  warmpath experiment start --control cache_aware --candidate least_load
  warmpath experiment start --control cache_aware --candidate cache_aware:max_hold_secs=0
  warmpath experiment start --label version --control old --candidate new
  warmpath experiment status [ID]    Show the latest experiment, or this one
  warmpath experiment stop [ID]      End it now, with no winner
  warmpath experiment promote [ID]   Put its winner in force

Each takes --help. Exits with 0 on success, 1 if the router refuses or cannot be reached, and 2 on wrong usage.
With --wait it also exits with 1 if the experiment is stopped.
`
	// A router may restart during the hours that --wait lasts.
	outageLimit = 2 * time.Minute
)

// An invocation is one use of "warmpath experiment".
type invocation struct {
	flags    *flags.Set
	operator command.OperatorFlags
	router   *command.OperatorClient

	id, policy        string
	asJSON, wait, all bool
	// settings holds only those that were given, so the router's defaults apply.
	settings func() map[string]any

	stdout, stderr io.Writer
}

// Run is the subcommand, as a [command.Func].
func Run(ctx context.Context, args []string, _ io.Reader, stdout, stderr io.Writer) error {
	if len(args) == 0 {
		return flags.Usagef("experiment needs an action; give start, status, stop or promote")
	}
	c := &invocation{stdout: stdout, stderr: stderr}
	action, args := args[0], args[1:]
	var act func(context.Context) error
	switch action {
	case "start":
		c.declareStart()
		act = c.start
	case "status":
		c.declareFor(action, "Show the latest experiment, or the one with this id.")
		c.flags.Bool(&c.all, "all", "List every experiment that the router keeps")
		c.flags.Bool(&c.wait, "wait", "Wait for it to end; exit with 1 if it is stopped")
		act = c.status
	case "stop":
		c.declareFor(action, "End the running experiment, with no winner. The policy or split from before it returns.")
		act = func(ctx context.Context) error { return c.post(ctx, action, nil) }
	case "promote":
		c.declareFor(action, "Put an experiment's winner in force. A policy stays until --policy changes or another is promoted. A group takes the other's share of the split.")
		c.flags.String(&c.policy, "policy", "Promote this instead: control, candidate, or either's name").Placeholder("NAME")
		act = func(ctx context.Context) error { return c.post(ctx, action, map[string]string{"policy": c.policy}) }
	case "--help", "-h", "help":
		fmt.Fprint(stdout, help)
		return flags.ErrHelp
	default:
		name, _, _ := strings.Cut(action, "=") // A flag may carry a key.
		return flags.Usagef("%s is not an action; put start, status, stop or promote first", flags.Quote(name))
	}
	if err := c.parse(action, args); err != nil {
		return err
	}
	defer c.router.Close()
	err := c.run(ctx, action, act)
	if refusal, ok := errors.AsType[*command.RouterRefusal](err); ok && refusal.Status == http.StatusBadRequest {
		return flags.Usagef("%w", err)
	}
	return err
}

func (c *invocation) declareFor(action, summary string) {
	c.flags = flags.New("warmpath experiment "+action, summary)
	c.flags.Group("Experiment")
	c.flags.String(&c.id, "id", "The experiment; it may also stand alone, before or after the flags").Placeholder("ID").DefaultText("the latest")
}

func (c *invocation) declareStart() {
	s := abtest.DefaultSettings()
	fs := flags.New("warmpath experiment start", "Compare two policies, switching the whole pool in paired periods, or two groups of workers, which run at once.")
	values := map[string]any{"control": &s.Control, "candidate": &s.Candidate, "pairs": &s.Pairs, "label": &s.Label, "alias": &s.Alias}
	number := func(v *float64, name, placeholder, help string) *flags.Flag {
		values[name] = v
		return fs.Float(v, name, help).Placeholder(placeholder).Min(0)
	}
	fs.Group("Experiment")
	fs.String(&s.Control, "control", "The policy or group to compare with, usually the one in force. Required").Placeholder("ARM")
	fs.String(&s.Candidate, "candidate", "The one to try. A policy may have settings, as in cache_aware:max_hold_secs=60,tpot_slo_ms=50. Required").Placeholder("ARM")
	number(&s.PeriodSecs, "period-secs", "SECS", "How long a policy runs at a time, or two groups for one pair, its washout included")
	number(&s.WashoutSecs, "washout-secs", "SECS", "The start of each period, which is not counted").DefaultText("a third of the period, at most 600")
	fs.Int(&s.Pairs, "pairs", "Pairs of measurements; a winner needs at least 6").Min(1)
	number(&s.TTFTSLOSecs, "ttft-slo-secs", "SECS", "The limit on the time to the first token")
	number(&s.TokenAllowanceSecs, "token-allowance-secs", "SECS", "What each token of an unstreamed reply adds to its limit")
	fs.Bool(&c.wait, "wait", "Wait for it to end; exit with 1 if it is stopped")
	fs.Group("Groups")
	fs.String(&s.Label, "label", "Compare the workers that have the arms as values of this label").Placeholder("NAME")
	fs.String(&s.Alias, "alias", "Compare two models, between which this alias is split").Placeholder("NAME")
	number(&s.CandidateShare, "candidate-share", "X", "The candidate's part of the sessions, such as 0.1").DefaultText("what loads all workers equally")
	fs.Group("Guardrails")
	number(&s.MaxErrorRise, "max-error-rise", "X", "Roll back when an arm's share that fails is this much over twice the other's")
	number(&s.MaxShareDrop, "max-share-drop", "X", "Roll back when its share outside the limit is this much over twice the other's")
	number(&s.MaxLatencyRatio, "max-latency-ratio", "X", "Roll back when a quarter of its requests wait this many times the other's p95")
	c.flags = fs
	c.settings = func() map[string]any {
		given := make(map[string]any)
		for name, value := range values {
			if fs.Given(name) {
				given[strings.ReplaceAll(name, "-", "_")] = value
			}
		}
		return given
	}
}

func (c *invocation) parse(action string, args []string) (err error) {
	c.operator.Declare(c.flags)
	c.flags.Group("Output")
	c.flags.Bool(&c.asJSON, "json", "Print the router's JSON")
	if action != "start" {
		var ids int
		args, ids = nameIDs(args)
		if ids > 1 {
			return flags.Usagef("%s takes one id, and got %d; give one, or none for the latest experiment", action, ids)
		}
	}
	if err := c.flags.Parse(args, c.stdout); err != nil {
		return err
	}
	switch {
	case action == "start" && (!c.flags.Given("control") || !c.flags.Given("candidate")):
		return flags.Usagef("--control and --candidate are required; write --control cache_aware --candidate least_load")
	case action != "start" && c.flags.Given("id") && c.id == "":
		return flags.Usagef("the id is empty; give one, or leave it out for the latest experiment")
	case action == "promote" && c.flags.Given("policy") && c.policy == "":
		return flags.Usagef("--policy is empty; name one, or leave it out for the winner")
	case c.all && (c.wait || c.id != ""):
		return flags.Usagef("--all lists every experiment; leave it out to name one or wait for it")
	}
	c.router, err = c.operator.Client(os.Environ())
	return err
}

// nameIDs puts --id before each word that is no flag's value.
func nameIDs(args []string) (named []string, ids int) {
	isValue := false
	for _, arg := range args {
		isFlag := strings.HasPrefix(arg, "-")
		if !isFlag && !isValue {
			named, ids = append(named, "--id"), ids+1
		} else if arg == "--id" || strings.HasPrefix(arg, "--id=") {
			ids++
		}
		named = append(named, arg)
		isValue = isFlag && !strings.Contains(arg, "=") && arg != "--json" && arg != "--wait" && arg != "--all"
	}
	return named, ids
}

// run acts on the latest experiment if none was named. A status may list them all instead.
func (c *invocation) run(ctx context.Context, action string, act func(context.Context) error) error {
	if action == "start" || c.id != "" {
		return act(ctx)
	}
	var list abtest.List
	raw, err := c.router.Call(ctx, http.MethodGet, experimentsPath, nil, &list)
	if err != nil {
		return err
	}
	if action == "status" && (c.all || len(list.Experiments) == 0 && !c.wait) {
		return c.write(raw, func(w io.Writer) { writeList(w, &list) })
	}
	writeWarnings(c.stderr, list.Warnings)
	if len(list.Experiments) == 0 {
		return errors.New("the router has no experiment; begin one with warmpath experiment start")
	}
	c.id = list.Experiments[0].ID
	return act(ctx)
}

func (c *invocation) start(ctx context.Context) error {
	var report abtest.Report
	raw, err := c.router.Call(ctx, http.MethodPost, experimentsPath, c.settings(), &report)
	if err != nil {
		return err
	}
	c.id = report.ID
	if !c.wait {
		return c.print(raw, &report)
	}
	fmt.Fprintf(c.stderr, "Experiment %s has started. Ctrl-C ends only the waiting.\n", text.Printable(report.ID))
	writeWarnings(c.stderr, report.Warnings)
	return c.status(ctx)
}

func (c *invocation) status(ctx context.Context) error {
	for answered := (time.Time{}); ; {
		var report abtest.Report
		raw, err := c.router.Call(ctx, http.MethodGet, c.path(), nil, &report)
		refusal, refused := errors.AsType[*command.RouterRefusal](err)
		pause := time.Second
		switch {
		case err == nil && c.wait && report.Status == abtest.Running:
			answered, pause = time.Now(), min(max(time.Duration(report.PeriodSecs*float64(time.Second))/4, 50*time.Millisecond), 2*time.Second)
		case err == nil:
			if err := c.print(raw, &report); err != nil || !c.wait || report.Status != abtest.Stopped {
				return err
			}
			return errors.New("the experiment was stopped before its end")
		case refused && refusal.Status < http.StatusInternalServerError, time.Since(answered) > outageLimit:
			return err
		}
		if err := wait.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func (c *invocation) post(ctx context.Context, action string, body any) error {
	var report abtest.Report
	raw, err := c.router.Call(ctx, http.MethodPost, c.path()+"/"+action, body, &report)
	if err != nil {
		return err
	}
	return c.print(raw, &report)
}

func (c *invocation) path() string { return experimentsPath + "/" + url.PathEscape(c.id) }

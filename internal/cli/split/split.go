// Package split is "warmpath split", which divides a running router's traffic and cordons its workers.
package split

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/warmpath/warmpath/internal/base/text"
	"github.com/warmpath/warmpath/internal/cli/command"
	"github.com/warmpath/warmpath/internal/cli/flags"
	traffic "github.com/warmpath/warmpath/internal/split"
)

const help = `Divide a running router's traffic between groups of workers.

  warmpath split                                       Show the split in force
  warmpath split set old=90 new=10 --label version     Divide each model's workers by a label
  warmpath split set big=90 small=10 --alias chat      Divide one name between models
  warmpath split clear                                 Go back to the configured split, or to none
  warmpath split cordon WORKER                         Send a worker nothing new; WORKER is its URL or id
  warmpath split uncordon WORKER                       Let it back in

Exits with 0 on success, 1 if the router refuses or cannot be reached, and 2 on wrong usage.`

// An invocation is one use of "warmpath split".
type invocation struct {
	action string
	words  []string
	asked  traffic.Split
	asJSON bool

	router         *command.OperatorClient
	stdout, stderr io.Writer
}

// Run is the subcommand, as a [command.Func].
func Run(ctx context.Context, args []string, _ io.Reader, stdout, stderr io.Writer) error {
	c := &invocation{action: "status", stdout: stdout, stderr: stderr}
	if err := c.parse(args); err != nil {
		return err
	}
	defer c.router.Close()
	switch c.action {
	case "status":
		return c.call(ctx, http.MethodGet, nil)
	case "set":
		return c.set(ctx)
	case "clear":
		return c.call(ctx, http.MethodDelete, nil)
	}
	return c.cordon(ctx, c.words[0], c.action == "cordon")
}

func (c *invocation) parse(args []string) (err error) {
	fs := flags.New("warmpath split", help)
	fs.Group("Split")
	fs.String(&c.asked.Label, "label", "For set: the workers' label whose values are the groups").Placeholder("LABEL").DefaultText("as the split in force")
	fs.String(&c.asked.Alias, "alias", "For set: the name that clients ask for; the groups are then models").Placeholder("NAME")
	var operator command.OperatorFlags
	operator.Declare(fs)
	fs.Group("Output")
	fs.Bool(&c.asJSON, "json", "Print the router's JSON")

	words, args := takeWords(args)
	if len(words) > 0 {
		c.action, c.words = words[0], words[1:]
	}
	if c.action == "help" {
		args = []string{"--help"}
	}
	if err := fs.Parse(args, c.stdout); err != nil {
		return err
	}
	switch isCordon := c.action == "cordon" || c.action == "uncordon"; {
	case !isCordon && !slices.Contains([]string{"status", "set", "clear"}, c.action):
		return flags.Usagef("%s is not an action; put status, set, clear, cordon or uncordon first", flags.Quote(c.action))
	case c.action == "set" && len(c.words) == 0:
		return flags.Usagef("set needs the groups' weights; write set old=90 new=10 --label version")
	case c.action == "set":
		if err := c.asked.AddWeights(c.words...); err != nil {
			return flags.Usagef("%w", err)
		}
	case fs.Given("label") || fs.Given("alias"):
		return flags.Usagef("--label and --alias go only with set; leave them out")
	case isCordon && (len(c.words) != 1 || c.words[0] == ""):
		return flags.Usagef("%s takes one worker; give its URL or id, as GET /workers lists them", c.action)
	case !isCordon && len(c.words) > 0:
		return flags.Usagef("%s takes only flags; to change the weights, use set", c.action)
	}
	c.router, err = operator.Client(os.Environ())
	return err
}

// takeWords parts the words that are no flag's value from the rest.
func takeWords(args []string) (words, rest []string) {
	isValue := false
	for _, arg := range args {
		isFlag := strings.HasPrefix(arg, "-")
		if isFlag || isValue {
			rest = append(rest, arg)
		} else {
			words = append(words, arg)
		}
		isValue = isFlag && !strings.Contains(arg, "=") && arg != "--json"
	}
	return words, rest
}

func (c *invocation) set(ctx context.Context) error {
	if c.asked.Label == "" && c.asked.Alias == "" {
		var now traffic.Report
		if _, err := c.router.Call(ctx, http.MethodGet, traffic.Path, nil, &now); err != nil {
			return err
		}
		if now.IsZero() {
			return flags.Usagef("the router has no split yet; add --label or --alias")
		}
		c.asked.Label, c.asked.Alias = now.Label, now.Alias
	}
	return c.call(ctx, http.MethodPut, c.asked)
}

func (c *invocation) call(ctx context.Context, method string, body any) error {
	var report traffic.Report
	raw, err := c.router.Call(ctx, method, traffic.Path, body, &report)
	switch {
	case isRefusal(err, http.StatusBadRequest):
		return flags.Usagef("%w", err)
	case err != nil:
		return err
	case c.asJSON:
		_, err = fmt.Fprintf(c.stdout, "%s\n", raw)
		return err
	}
	for _, warning := range report.Warnings {
		fmt.Fprintln(c.stderr, "Warning:", text.Printable(warning))
	}
	return writeReport(c.stdout, &report)
}

func writeReport(w io.Writer, r *traffic.Report) error {
	if r.IsZero() {
		_, err := fmt.Fprintln(w, "There is no split.")
		return err
	}
	kind := "label"
	if r.Alias != "" {
		kind = "alias"
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Split by the %s %s (source: %s)\n\n", kind, text.Printable(cmp.Or(r.Label, r.Alias)), text.Printable(r.Source))
	fmt.Fprintln(table, "Group\tShare\tHealthy workers")
	for _, group := range r.Members {
		fmt.Fprintf(table, "%s\t%.4g%%\t%d of %d\n", text.Printable(group.Name), 100*group.Share, group.Healthy, group.Workers)
	}
	return table.Flush()
}

func (c *invocation) cordon(ctx context.Context, worker string, cordoned bool) error {
	raw, err := c.router.Call(ctx, http.MethodPatch, "/workers/"+url.PathEscape(worker), map[string]bool{"cordoned": cordoned}, new(struct{}))
	switch {
	case isRefusal(err, http.StatusNotFound):
		return fmt.Errorf("the router at %s has no such worker; give a URL or id that GET /workers lists", c.router.URL)
	case err != nil:
	case c.asJSON:
		_, err = fmt.Fprintf(c.stdout, "%s\n", raw)
	case cordoned:
		_, err = fmt.Fprintln(c.stdout, "The worker is cordoned on this router. Its requests may finish, and its index is kept.")
	default:
		_, err = fmt.Fprintln(c.stdout, "The worker is no longer cordoned.")
	}
	return err
}

func isRefusal(err error, status int) bool {
	refusal, ok := errors.AsType[*command.RouterRefusal](err)
	return ok && refusal.Status == status
}

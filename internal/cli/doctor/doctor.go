// Package doctor is "warmpath doctor", which checks workers before they take traffic.
package doctor

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/cli/config"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/doctor"
	"github.com/warmpath/warmpath/internal/engine/auto"
	"github.com/warmpath/warmpath/internal/fleet"
)

const (
	summary = `Check that workers are fit for cache-aware routing, and print the flag that mends each fault.

  warmpath doctor --worker-urls http://w1:30000 http://w2:30000

Exits with 0 if no check fails, 1 if one does, and 2 on wrong usage. The flags that it shares with serve are also read from serve's variables, such as WARMPATH_API_KEY.`

	maxConcurrency = 256
)

// Run is the subcommand, as a [command.Func].
func Run(ctx context.Context, args []string, _ io.Reader, stdout, _ io.Writer) error {
	options, asJSON, err := parse(args, os.Environ(), stdout)
	if err != nil {
		return err
	}
	report, err := doctor.Run(ctx, options)
	if err != nil {
		return err
	}
	write := report.WriteText
	if asJSON {
		write = report.WriteJSON
	}
	if err := write(stdout); err != nil {
		return err
	}
	if report.Failed > 0 {
		return fmt.Errorf("%d of %d checks failed", report.Failed, report.Passed+report.Failed+report.Skipped)
	}
	return nil
}

func parse(args, environ []string, stdout io.Writer) (options doctor.Options, asJSON bool, err error) {
	options = doctor.Options{Timeout: doctor.DefaultTimeout, Concurrency: doctor.DefaultConcurrency}
	fs := flags.New("warmpath doctor", summary)
	fs.Group("Workers")
	fs.Each(func(text string) error { return addWorker(&options, text) }, "worker-urls", "The workers of one model, in any role. Required").
		Words().Placeholder("URL")
	var shared serveFlags
	shared.declare(fs)
	fs.Group("Checking")
	fs.Bool(&asJSON, "json", "Print the report as JSON")
	fs.Seconds(&options.Timeout, "timeout-secs", "Longest wait for one call to a worker, or for the tokenizer").Positive()
	fs.Int(&options.Concurrency, "concurrency", "Workers that are checked at once").Range(1, maxConcurrency)
	if err := fs.Parse(args, stdout); err != nil {
		return options, false, err
	}
	if _, err := fs.ReadVariables("WARMPATH_", variablesOf(environ, "worker-urls")); err != nil {
		return options, false, err
	}
	if len(options.WorkerURLs) == 0 {
		return options, false, flags.Usagef("--worker-urls is required; write --worker-urls http://w1:30000 http://w2:30000")
	}
	serve, err := config.Parse(shared.args, variablesOf(environ, shared.names...), io.Discard)
	if err != nil {
		return options, false, err
	}
	engines := auto.Options{Backend: serve.Router.Backend}
	options.Engine, options.FindEngine = engines.First(), engines.Find
	options.Key, options.TLS = serve.Router.Keys.API, serve.Router.WorkerTLS
	options.TokenizerPath, options.ChatTemplate = serve.Router.TokenizerPath, serve.Router.ChatTemplate
	return options, asJSON, nil
}

func addWorker(options *doctor.Options, text string) error {
	address, err := fleet.ParseWorkerURL(text)
	switch {
	case err != nil:
		return err
	case slices.Contains(options.WorkerURLs, address.String()):
		return nil // a repeated worker would count twice when workers are compared
	case len(options.WorkerURLs) == fleet.MaxWorkers:
		return fmt.Errorf("over %d workers; check them in parts", fleet.MaxWorkers)
	}
	options.WorkerURLs = append(options.WorkerURLs, address.String())
	return nil
}

// serveFlags collects flags for serve's own parser to read, so that a value
// means to doctor exactly what it will mean to the router.
type serveFlags struct{ names, args []string }

func (s *serveFlags) declare(fs *flags.Set) {
	passOn := func(name string) func(string) error {
		s.names = append(s.names, name)
		return func(value string) error {
			s.args = append(s.args, "--"+name+"="+value)
			return nil
		}
	}
	single := func(name, placeholder, help string) *flags.Flag {
		return fs.String(new(string), name, help).Placeholder(placeholder).Check(passOn(name))
	}
	single("backend", "ENGINE", "The engine that every worker runs: sglang, vllm or openai").DefaultText("found for each")
	single("api-key", "KEY", "The key that the workers want").Secret()
	fs.Each(passOn("ca-cert-paths"), "ca-cert-paths", "PEM certificates to trust for https workers, besides the system's").Placeholder("FILE")
	single("client-cert-path", "FILE", "PEM certificate to present to https workers")
	single("client-key-path", "FILE", "That certificate's PEM key")
	fs.Group("Tokenizer")
	single("tokenizer-path", "PATH", "A folder with tokenizer.json, or a Hugging Face model name").DefaultText("the workers'")
	single("chat-template", "FILE", "A Jinja file; give the one that the router gets").DefaultText("the workers'")
}

// variablesOf keeps the variables that set these flags.
func variablesOf(environ []string, names ...string) []string {
	return slices.DeleteFunc(slices.Clone(environ), func(entry string) bool {
		variable, _, _ := strings.Cut(entry, "=")
		suffix, ours := strings.CutPrefix(variable, "WARMPATH_")
		return !ours || !slices.Contains(names, strings.ToLower(strings.ReplaceAll(suffix, "_", "-")))
	})
}

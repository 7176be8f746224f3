// Package diagnose is "warmpath diagnose", which says why the cache misses.
package diagnose

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"

	"github.com/warmpath/warmpath/internal/cli/command"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/observe/diagnosis"
)

const diagnoseSummary = `Say what is wrong, why the cache misses, and what limits latency.

  warmpath diagnose --url http://127.0.0.1:30000
  warmpath diagnose --request chatcmpl-abc
  warmpath diagnose --file requests.jsonl

A file needs no router. It shows what its prompts would miss even in an endless cache.`

// Run is the subcommand, as a [command.Func].
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) error {
	var (
		operator  command.OperatorFlags
		file      bodiesFile
		requestID string
		asJSON    bool
	)
	fs := flags.New("warmpath diagnose", diagnoseSummary)
	operator.Declare(fs)
	fs.String(&requestID, "request", "Explain the recent request with this x-request-id").Placeholder("ID")
	file.declare(fs)
	fs.Group("Output")
	fs.Bool(&asJSON, "json", "Print JSON, as the router's routes give it")
	if err := fs.Parse(nameDiagnoseSource(args), stdout); err != nil {
		return err
	}
	if err := checkDiagnoseSource(fs); err != nil {
		return err
	}

	var (
		found       diagnosis.Diagnosis
		explanation diagnosis.Explanation
		err         error
	)
	switch {
	case fs.Given("file"):
		found, err = file.diagnose(ctx, stdin, stderr)
	case fs.Given("request") && requestID == "":
		err = flags.Usagef("--request is empty; give a reply's x-request-id")
	case fs.Given("request"):
		// An id such as ".." must not be taken for a step in the path.
		id := strings.ReplaceAll(url.PathEscape(requestID), ".", "%2E")
		if err := askForDiagnosis(ctx, &operator, "/warmpath/requests/"+id, &explanation, &explanation.Version); err != nil {
			return err
		}
		return printDiagnosis(stdout, asJSON, explanation, explanationText(&explanation))
	default:
		err = askForDiagnosis(ctx, &operator, "/warmpath/diagnosis", &found, &found.Version)
		// A router whose diagnosis is off still knows its troubles.
		if refusal, ok := errors.AsType[*command.RouterRefusal](err); ok && refusal.Status == http.StatusNotFound &&
			askForDiagnosis(ctx, &operator, "/warmpath/verdict", &found.Verdict, new(diagnosis.Version)) == nil && found.Verdict.Level != "" {
			return printDiagnosis(stdout, asJSON, map[string]any{"version": diagnosis.Version, "verdict": found.Verdict}, verdictText(&found.Verdict))
		}
	}
	if err != nil {
		return err
	}
	return printDiagnosis(stdout, asJSON, found, diagnosisText(&found))
}

var routerAddress = regexp.MustCompile(`://|^[^/\\]+:\d+$`)

// nameDiagnoseSource lets a first argument stand for --url or --file.
func nameDiagnoseSource(args []string) []string {
	switch {
	case len(args) == 0, args[0] != "-" && strings.HasPrefix(args[0], "-"):
		return args
	case routerAddress.MatchString(args[0]):
		return append([]string{"--url=" + args[0]}, args[1:]...)
	}
	return append([]string{"--file=" + args[0]}, args[1:]...)
}

func checkDiagnoseSource(fs *flags.Set) error {
	for _, name := range []string{"url", "request", "admin-api-key", "ca-cert-paths", "timeout-secs"} {
		if fs.Given(name) && fs.Given("file") {
			return flags.Usagef("--%s is for a running router, and --file needs none; give one of the two", name)
		}
	}
	for _, name := range []string{"tokenizer-path", "chat-template", "route"} {
		if fs.Given(name) && !fs.Given("file") {
			return flags.Usagef("--%s is for a file of request bodies; name one with --file", name)
		}
	}
	return nil
}

// askForDiagnosis decodes into reply, whose version it then checks.
func askForDiagnosis(ctx context.Context, operator *command.OperatorFlags, path string, reply any, version *int) error {
	client, err := operator.Client(os.Environ())
	if err != nil {
		return err
	}
	defer client.Close()
	if _, err := client.Call(ctx, http.MethodGet, path, nil, reply); err != nil {
		return err
	}
	if *version != diagnosis.Version {
		return fmt.Errorf("%s did not answer as a warmpath router of this version does; check --url", client.URL)
	}
	return nil
}

func printDiagnosis(stdout io.Writer, asJSON bool, value any, text string) error {
	if !asJSON {
		_, err := io.WriteString(stdout, text)
		return err
	}
	encoder := json.NewEncoder(stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

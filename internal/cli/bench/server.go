package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/lab/report"
	"github.com/warmpath/warmpath/internal/lab/worker"
)

const (
	serverGroup = "Server"
	// OPENAI_API_KEY is not read: it is set for another server than this one.
	apiKeyVariable = "WARMPATH_API_KEY"
)

// serverFlags say where requests go.
type serverFlags struct {
	urls      []string
	driver    replay.Driver
	cacheSalt bool
}

func (s *serverFlags) declare(fs *flags.Set) {
	fs.Group(serverGroup)
	fs.Strings(&s.urls, "url", "A router or worker; write NAME=URL to name it in the results").Placeholder("[NAME=]URL")
	s.declareConnection(fs)
	fs.Bool(&s.cacheSalt, "cache-salt", "Add a new cache_salt to request bodies, so that they find nothing of an earlier run's").
		DefaultText("on if there are several runs")
}

func (s *serverFlags) declareConnection(fs *flags.Set) {
	s.driver.Speed, s.driver.Timeout = 1, 10*time.Minute
	fs.String(&s.driver.Model, "model", "Model to ask for, where a request names none").Placeholder("NAME").DefaultText("the first in /v1/models")
	fs.String(&s.driver.APIKey, "api-key", "Sent as a bearer token").Placeholder("KEY").DefaultText("$" + apiKeyVariable)
	fs.Float(&s.driver.Speed, "speed", "The --speed of simulated workers; traffic is sent that much faster, and times are scaled back").
		Range(worker.MinSpeed, worker.MaxSpeed)
	fs.Seconds(&s.driver.Timeout, "timeout-secs", "Longest wait for one answer, in real time").Positive()
	s.declareHeaders(fs)
}

// server is one contender.
type server struct {
	name   string
	kind   report.Kind
	driver replay.Driver
}

// parse checks the URLs and the key, and sends nothing.
func (s *serverFlags) parse(fs *flags.Set) ([]server, error) {
	if !fs.Given("api-key") {
		s.driver.APIKey = os.Getenv(apiKeyVariable)
	}
	s.driver.APIKey = strings.TrimSpace(s.driver.APIKey)
	if strings.ContainsFunc(s.driver.APIKey, unicode.IsControl) {
		return nil, flags.Usagef("the API key holds a line break or another control character; check --api-key or $%s", apiKeyVariable)
	}
	var servers []server
	for _, text := range s.urls {
		name, address, named := strings.Cut(text, "=")
		if !named || strings.Contains(name, "://") {
			name, address = "", text
		}
		// Clients are given a base URL with the /v1, so people have that one at hand.
		for _, suffix := range []string{"/", "/chat/completions", "/v1"} {
			address = strings.TrimSuffix(address, suffix)
		}
		url, err := fleet.ParseWorkerURL(address)
		if err != nil {
			return nil, flags.Usagef("--url: %w", err)
		}
		one := server{name: cmp.Or(name, url.Host+url.Path), driver: s.driver}
		one.driver.URL = url.String()
		if one.name == cacheOffName || slices.ContainsFunc(servers, func(other server) bool { return other.name == one.name }) {
			return nil, flags.Usagef("--url: the name %s is taken; give each server its own, as NAME=URL", flags.Quote(one.name))
		}
		servers = append(servers, one)
	}
	return servers, nil
}

// probe finds out, before a long run, whether the server answers and what it serves.
func (s *server) probe(ctx context.Context) error {
	listed, err := s.driver.FirstModel(ctx)
	status, _ := errors.AsType[*replay.StatusError](err)
	switch {
	case errors.Is(err, replay.ErrNoReply):
		return fmt.Errorf("%s: %w; check that the server is running, and the URL", s.driver.URL, err)
	case refusesKey(err):
		return fmt.Errorf("%s: status %d; give the server's key with --api-key or $%s", s.driver.URL, status.Status, apiKeyVariable)
	case err != nil && s.driver.Model == "":
		return fmt.Errorf("%s/v1/models: %w; wait until the server is ready, or name the model with --model", s.driver.URL, err)
	}
	s.driver.Model, s.kind = cmp.Or(s.driver.Model, listed.ID), report.Real
	var info struct {
		ModelType string `json:"model_type"`
	}
	_ = s.driver.GetJSON(ctx, "/model_info", &info) // only SGLang has the route
	if s.driver.Speed != 1 || listed.ID == worker.DefaultModelName || info.ModelType == "simulated" {
		s.kind = report.SimulatedWorkers
	}
	return ctx.Err()
}

func refusesKey(err error) bool {
	status, ok := errors.AsType[*replay.StatusError](err)
	return ok && (status.Status == http.StatusUnauthorized || status.Status == http.StatusForbidden)
}

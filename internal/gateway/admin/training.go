package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/base/jsonreply"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/fleet"
)

// The routes under /v1/rl, and the shapes of their replies, are SMG's.

// ownRoutes are also served under SGLang's own paths, so that a trainer for one server can drive a fleet.
var ownRoutes = []string{
	"pause_generation", "continue_generation", "release_memory_occupation", "resume_memory_occupation",
	"update_weights_from_disk", "update_weights_from_distributed", "begin_weight_update", "end_weight_update", "update_weight_version",
}

// The names and shapes of a large model's tensors come to a few MiB.
const maxCommandBytes = 8 << 20

type training struct{ trainer *fleet.Trainer }

// A commandHandler takes larger bodies than the other routes.
type commandHandler struct{ http.HandlerFunc }

func (commandHandler) MaxBodyBytes() int64 { return maxCommandBytes }

// TrainingRoutes returns the handlers for trainers. Only a POST reaches a worker, since without a key anyone may GET.
func TrainingRoutes(trainer *fleet.Trainer) map[string]http.Handler {
	t := training{trainer}
	routes := map[string]http.Handler{
		"GET /v1/rl/workers":       http.HandlerFunc(t.listServers),
		"GET /v1/rl/workers/{id}":  http.HandlerFunc(t.showServer),
		"POST /v1/rl/workers/{id}": commandHandler{t.commandOne},
		"POST /v1/rl/engine/{id}": commandHandler{func(w http.ResponseWriter, r *http.Request) {
			t.commandAll(w, r, r.PathValue("id"), http.StatusMultiStatus)
		}},
	}
	for _, route := range ownRoutes {
		// Such a trainer takes any 2xx for success.
		routes["POST /"+route] = commandHandler{func(w http.ResponseWriter, r *http.Request) { t.commandAll(w, r, route, http.StatusBadGateway) }}
	}
	return routes
}

type outcomeView struct {
	WorkerID  string `json:"worker_id"`
	URL       string `json:"url"`
	Status    int    `json:"status"`
	LatencyMS int64  `json:"latency_ms"`
	Body      any    `json:"body"`
	Truncated bool   `json:"body_truncated,omitempty"`
}

type failureView struct {
	WorkerID string `json:"worker_id"`
	URL      string `json:"url"`
	Error    string `json:"error"`
	Message  string `json:"message"`
	Status   int    `json:"status,omitempty"`
}

func outcomeOf(r *fleet.Result) outcomeView {
	view := outcomeView{r.Member.ID, r.Member.URL, r.Status, r.Took.Milliseconds(), string(r.Body), r.Cut}
	if json.Valid(r.Body) {
		view.Body = json.RawMessage(r.Body)
	}
	return view
}

// failureOf also gives the status for a command that was for this worker alone.
func failureOf(r *fleet.Result) (_ failureView, status int) {
	view := failureView{WorkerID: r.Member.ID, URL: r.Member.URL, Message: cmp.Or(r.Err, r.Refusal).Error(), Status: r.Status}
	switch {
	case r.Err == nil:
		view.Error, status = "upstream_error", r.Status
	case errors.Is(r.Err, fleet.ErrNoSuchCommand):
		view.Error, status = "no_control_endpoint", http.StatusUnprocessableEntity
	case errors.Is(r.Err, context.DeadlineExceeded):
		view.Error, status = "upstream_timeout", http.StatusGatewayTimeout
		view.Message += "; --rl-control-timeout-secs sets the limit"
	default:
		view.Error, status = "upstream_unreachable", http.StatusBadGateway
	}
	return view, status
}

func (t training) commandAll(w http.ResponseWriter, r *http.Request, route string, statusIfFailed int) {
	members, query, err := t.choose(r)
	if err != nil {
		refuse(w, err)
		return
	}
	if len(members) == 0 {
		refuse(w, errors.New("no worker matches; GET /v1/rl/workers shows their labels"))
		return
	}
	results := t.command(w, r, members, route, query)
	if results == nil {
		return
	}
	outcomes, failed := map[string]outcomeView{}, []failureView{}
	for i := range results {
		result := &results[i]
		if result.Err == nil {
			outcomes[result.Member.ID] = outcomeOf(result)
		}
		if !result.Succeeded() {
			failure, _ := failureOf(result)
			failed = append(failed, failure)
		}
	}
	status, message := http.StatusOK, "Every worker has carried out the command."
	if len(failed) > 0 {
		status, message = statusIfFailed, failed[0].URL+" has failed: "+failed[0].Message
	}
	jsonreply.Write(w, status, object{
		"results": outcomes, "failed": failed, "total": len(results), "succeeded": len(results) - len(failed), "success": len(failed) == 0, "message": message,
	})
}

func (t training) commandOne(w http.ResponseWriter, r *http.Request) {
	name, route, found := strings.Cut(r.PathValue("id"), "/engine/")
	member, err := t.trainer.Member(name)
	if !found {
		err = errors.New("the path names no command; write /v1/rl/workers/ID/engine/ROUTE")
	}
	if err != nil {
		refuse(w, err)
		return
	}
	switch results := t.command(w, r, []fleet.Member{member}, route, r.URL.Query()); {
	case results == nil:
	case results[0].Err == nil:
		jsonreply.Write(w, results[0].Status, outcomeOf(&results[0]))
	default:
		failure, status := failureOf(&results[0])
		jsonreply.Write(w, status, failure)
	}
}

// command returns nil if it has answered itself.
func (t training) command(w http.ResponseWriter, r *http.Request, members []fleet.Member, route string, query url.Values) []fleet.Result {
	body, _ := io.ReadAll(r.Body) // from a buffer
	results, err := t.trainer.Command(r.Context(), withPassedKey(r, members), engine.Command{Route: route, Query: query.Encode(), Body: body})
	if err != nil {
		jsonreply.Write(w, http.StatusServiceUnavailable, object{"error": err.Error(), "code": "UNAVAILABLE"})
	}
	return results
}

// choose returns the members that a request selects, and the rest of its query.
func (t training) choose(r *http.Request) ([]fleet.Member, url.Values, error) {
	// A selector that was dropped for a bad escape would leave the command to every worker.
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, nil, errors.New("the query cannot be read; escape its values")
	}
	members := t.trainer.Members()
	if !query.Has("selector") {
		return members, query, nil
	}
	chosen, err := parseSelector(strings.Join(query["selector"], ","))
	if err != nil {
		return nil, nil, err
	}
	query.Del("selector")
	if chosen.reads("weight_version") {
		members = describeAfresh(r, members)
	}
	return slices.DeleteFunc(members, func(m fleet.Member) bool { return !chosen.matches(serverViewOf(m).selectable()) }), query, nil
}

// describeAfresh asks the workers for their weights' version, since the fleet hears of new weights a moment after their update has been answered.
func describeAfresh(r *http.Request, members []fleet.Member) []fleet.Member {
	ask := func(ctx context.Context, m fleet.Member) (*engine.Info, error) {
		if m.Info == nil {
			return nil, fleet.ErrNoSuchWorker
		}
		return m.Engine.Describe(ctx, m.Endpoint)
	}
	for i, answer := range askEach(r, members, askTimeout, ask) {
		if answer.err == nil {
			info := *members[i].Info
			info.WeightVersion = answer.value.WeightVersion
			members[i].Info = &info
		}
	}
	return members
}

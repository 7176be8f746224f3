package diagnosis

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/warmpath/warmpath/internal/base/jsonreply"
	"github.com/warmpath/warmpath/internal/observe/record"
)

const defaultLimit, maxLimit = 50, 1000

// Routes returns the handlers by method and path. With TroublesOnly, all but the verdict's say that diagnosis is off.
func (a *Analyzer) Routes(now func() time.Time, workers func() []record.Worker) map[string]http.Handler {
	routes := map[string]http.Handler{"GET /warmpath/verdict": http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		jsonreply.Write(w, http.StatusOK, a.Examine(now(), workers()).Verdict)
	})}
	for pattern, handler := range map[string]http.HandlerFunc{
		"GET /warmpath/diagnosis": func(w http.ResponseWriter, _ *http.Request) {
			jsonreply.Write(w, http.StatusOK, a.Examine(now(), workers()))
		},
		"GET /warmpath/requests":      a.serveRecent,
		"GET /warmpath/requests/{id}": a.serveRequest,
	} {
		if a.TroublesOnly {
			handler = serveOff
		}
		routes[pattern] = handler
	}
	return routes
}

func serveOff(w http.ResponseWriter, _ *http.Request) {
	jsonreply.Refuse(w, http.StatusNotFound, "diagnosis_disabled", "Diagnosis is off; start the router without --disable-diagnosis.")
}

func (a *Analyzer) serveRecent(w http.ResponseWriter, r *http.Request) {
	limit, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("limit"), strconv.Itoa(defaultLimit)))
	if err != nil || limit < 1 || limit > maxLimit {
		jsonreply.Refuse(w, http.StatusBadRequest, "bad_request", fmt.Sprintf("limit must be a whole number from 1 to %d.", maxLimit))
		return
	}
	jsonreply.Write(w, http.StatusOK, a.Recent(limit))
}

func (a *Analyzer) serveRequest(w http.ResponseWriter, r *http.Request) {
	explanation, found := a.Explain(r.PathValue("id"))
	if !found {
		jsonreply.Refuse(w, http.StatusNotFound, "request_not_found", fmt.Sprintf("None of the last %s requests that this router finished has that id. "+
			"Give the reply's x-request-id header, once the reply has ended; each replica knows only its own requests.", Count(KeptRequests)))
		return
	}
	jsonreply.Write(w, http.StatusOK, explanation)
}

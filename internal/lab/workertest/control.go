package workertest

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
)

// flush refuses unless the worker is idle.
func (w *Worker) flush(writer http.ResponseWriter) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.open) > 0 {
		writer.WriteHeader(http.StatusBadRequest)
		return
	}
	clear(w.caches)
}

// abort ends every waiting call whose id starts with the one given.
func (w *Worker) abort(request *http.Request) {
	var asked struct {
		ID  string `json:"rid"`
		All bool   `json:"abort_all"`
	}
	_ = json.NewDecoder(request.Body).Decode(&asked) // then it aborts nothing
	w.mu.Lock()
	defer w.mu.Unlock()
	w.aborts = append(w.aborts, asked.ID)
	for call := range w.open {
		select {
		case <-call.aborted:
		default:
			if asked.All || asked.ID != "" && strings.HasPrefix(call.ID, asked.ID) {
				close(call.aborted)
			}
		}
	}
}

// Aborts lists the rid of each /abort_request, oldest first.
func (w *Worker) Aborts() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.aborts)
}

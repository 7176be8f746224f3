package worker

import (
	"fmt"
	"net/http"
)

// refusal is an error for the client. SGLang gives it a different shape on
// each route, streamed or not; see the reply types.
type refusal struct {
	status        int
	kind, message string
}

var queueFull = &refusal{http.StatusServiceUnavailable, "503", "The request queue is full."}

// invalid refuses a body that cannot be read. That comes before any stream.
func invalid(message string) *refusal {
	return &refusal{http.StatusBadRequest, "Bad Request", message}
}

func tooLong(format string, args ...any) *refusal {
	return &refusal{http.StatusBadRequest, "BadRequest", fmt.Sprintf(format, args...)}
}

func (r *refusal) flat() object {
	return object{"object": "error", "message": r.message, "type": r.kind, "param": nil, "code": r.status}
}

func (r *refusal) writeFlat(rw http.ResponseWriter) { writeJSON(rw, r.status, r.flat()) }

package experiment

import (
	"fmt"
	"net/http"
)

// A refusal is the operator's mistake. It says what to do instead.
type refusal struct {
	status        int
	code, message string
}

func (r *refusal) Error() string { return r.message }

func invalidf(format string, args ...any) error {
	return &refusal{http.StatusBadRequest, "bad_request", fmt.Sprintf(format, args...)}
}

func conflictf(format string, args ...any) error {
	return &refusal{http.StatusConflict, "conflict", fmt.Sprintf(format, args...)}
}

func notFoundf(format string, args ...any) error {
	return &refusal{http.StatusNotFound, "not_found", fmt.Sprintf(format, args...)}
}

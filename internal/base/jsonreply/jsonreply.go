// Package jsonreply writes the replies of the operator's routes.
package jsonreply

import (
	"encoding/json"
	"net/http"
)

// Write sends a value as JSON.
func Write(w http.ResponseWriter, status int, value any) {
	text, err := json.Marshal(value)
	if err != nil {
		Refuse(w, http.StatusInternalServerError, "internal_error", err.Error())
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(text) // to a buffer
}

// Refuse sends an error in the form that the gateway gives its own.
func Refuse(w http.ResponseWriter, status int, code, message string) {
	w.Header().Set("X-Smg-Error-Code", code)
	Write(w, status, map[string]any{"error": map[string]any{"message": message, "type": http.StatusText(status), "param": nil, "code": code}})
}

package sglang

import (
	"net/http"
	"strings"

	"github.com/warmpath/warmpath/internal/engine"
)

// settingPhrases mark the refusals that come of how a worker was started, as SGLang words them.
var settingPhrases = []struct{ phrase, cause string }{
	{"context length", tooLong},
	{"maximum allowed length", tooLong},
	{"max_completion_tokens is too large", tooLong},
	{"LoRA adapter", "it lacks the adapter"},
	{"only supports text input", "it takes no media"},
	{"Response store is disabled", "it stores no responses"},
	{"--is-embedding", "it computes no embeddings"},
	{"The server is not configured", "it was started without a feature"},
	{"--enable-", "it was started without a feature"},
}

const (
	tooLong   = "the request is over its limit on length"
	queueFull = "The request queue is full."
)

// Refusal implements engine.Protocol.
func (Engine) Refusal(status int, message string) engine.Refusal {
	cause := causeOf(status, message)
	return engine.Refusal{
		Status: status, Cause: cause, TooLong: cause == tooLong,
		NotKept: status == http.StatusNotFound || strings.Contains(message, "session id") && strings.HasSuffix(message, "does not exist"),
		// A 503 alone may be a proxy's, which can follow a delivery.
		Full: status == http.StatusTooManyRequests || message == queueFull,
	}
}

func causeOf(status int, message string) string {
	switch status {
	case http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotImplemented:
		return "it lacks the route or the model"
	case http.StatusRequestEntityTooLarge:
		return "it takes no body of this size"
	case http.StatusBadRequest:
		for _, known := range settingPhrases {
			if strings.Contains(message, known.phrase) {
				return known.cause
			}
		}
	}
	return ""
}

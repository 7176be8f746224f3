package wire

import (
	"net/http"
	"strings"

	"github.com/warmpath/warmpath/internal/engine"
)

// Causes that several engines have.
const (
	TooLong     = "the request is over its limit on length"
	NoMedia     = "it takes no media"
	NoEmbedding = "it computes no embeddings"
	NoFeature   = "it was started without a feature"
)

// A Phrase marks a refusal that comes of how a worker was started, as its engine words it.
type Phrase struct{ Text, Cause string }

// RefusalOf interprets an error reply by its status and, for a 400, by the first phrase that it has.
func RefusalOf(status int, message string, phrases []Phrase) engine.Refusal {
	// A 503 alone does not show that the worker is full. It may be a proxy's, which can follow a delivery.
	refusal := engine.Refusal{Status: status, NotKept: status == http.StatusNotFound, Full: status == http.StatusTooManyRequests}
	switch status {
	case http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotImplemented:
		refusal.Cause = "it lacks the route or the model"
	case http.StatusRequestEntityTooLarge:
		refusal.Cause = "it takes no body of this size"
	case http.StatusBadRequest:
		for _, phrase := range phrases {
			if strings.Contains(message, phrase.Text) {
				refusal.Cause, refusal.TooLong = phrase.Cause, phrase.Cause == TooLong
				break
			}
		}
	}
	return refusal
}

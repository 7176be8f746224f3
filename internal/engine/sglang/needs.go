package sglang

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/valyala/fastjson"
)

// Abilities is a set of things that one worker of a model may be able to do, and another not.
type Abilities uint8

// The abilities. The last two follow from a request's Needs.
const (
	Generating Abilities = 1 << iota
	Embedding
	ReadingMedia
	StoringResponses
	// These say that it reads cache_salt on /generate, and on /v1/messages.
	saltingGenerate
	saltingMessages
	FittingLength
	ApplyingAdapter
)

// Salting is the abilities that a request may never do without, since the worker would not refuse it.
const Salting = saltingGenerate | saltingMessages

// SaltingOn returns what a worker needs to read cache_salt on the dialect's routes.
func SaltingOn(dialect Dialect) Abilities {
	switch dialect {
	case Native:
		return saltingGenerate
	case Anthropic:
		return saltingMessages
	}
	return 0
}

// Needs is what a request asks of its worker.
type Needs struct {
	Abilities Abilities
	// OutputTokens is the most that the client allows, or zero.
	PromptTokens, OutputTokens int
	Adapter                    string
}

// Lacks returns what the worker has said that it cannot do for a request.
func (i *Info) Lacks(needs *Needs) Abilities {
	lacks := i.Unable & needs.Abilities
	if i.PromptLimit > 0 && needs.PromptTokens >= i.PromptLimit || i.TotalLimit > 0 && needs.PromptTokens+needs.OutputTokens > i.TotalLimit {
		lacks |= FittingLength
	}
	if needs.Adapter != "" && !slices.Contains(i.Models, needs.Adapter) {
		lacks |= ApplyingAdapter
	}
	return lacks
}

// readLimits leaves out what the worker does not mention.
func (i *Info) readLimits(server, model, listing *fastjson.Value) {
	denies := func(report *fastjson.Value, key string) bool { return isSet(report.Get(key)) && !report.GetBool(key) }
	for ability, unable := range map[Abilities]bool{
		Generating:       denies(model, "is_generation"),
		Embedding:        model.GetBool("is_generation"),
		ReadingMedia:     denies(model, "has_image_understanding") && !model.GetBool("has_audio_understanding"),
		StoringResponses: denies(server, "enable_response_store"),
		saltingGenerate:  isBefore(i.Version, 0, 5, 18),
		saltingMessages:  isBefore(i.Version, 1, 0, 1),
	} {
		if unable {
			i.Unable |= ability
		}
	}
	if server.GetBool("allow_auto_truncate") {
		return
	}
	i.PromptLimit = count(server, "max_req_input_len")
	// A release without max_req_len cuts short an answer that outgrows its pool, and refuses only beyond the context.
	i.TotalLimit = cmp.Or(count(server, "max_req_len"), count(listing.Get("data", "0"), "max_model_len"))
}

// settingPhrases mark the refusals that come of how a worker was started, as SGLang words them.
var settingPhrases = []struct{ phrase, cause string }{
	{"context length", TooLong},
	{"maximum allowed length", TooLong},
	{"max_completion_tokens is too large", TooLong},
	{"LoRA adapter", "it lacks the adapter"},
	{"only supports text input", "it takes no media"},
	{"Response store is disabled", "it stores no responses"},
	{"--is-embedding", "it computes no embeddings"},
	{"The server is not configured", "it was started without a feature"},
	{"--enable-", "it was started without a feature"},
}

// TooLong is the cause of a refusal for a request's length.
const TooLong = "the request is over its limit on length"

// OwnCause says why a refusal is about the worker, and "" if it may be about the
// request. The result is never the worker's own text, which can quote a prompt.
func OwnCause(status int, message string) string {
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

// IsNotKept reports whether a refusal says that the worker has no such response or session.
func IsNotKept(status int, message string) bool {
	return status == http.StatusNotFound || strings.Contains(message, "session id") && strings.HasSuffix(message, "does not exist")
}

// IsFull reports whether a refusal is the engine's for want of room. A proxy's 503 may follow a delivery.
func IsFull(status int, message string) bool {
	return status == http.StatusTooManyRequests || message == queueFull
}

const queueFull = "The request queue is full."

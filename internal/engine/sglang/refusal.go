package sglang

import (
	"net/http"
	"strings"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/engine/wire"
)

var settingPhrases = []wire.Phrase{
	{Text: "context length", Cause: wire.TooLong},
	{Text: "maximum allowed length", Cause: wire.TooLong},
	{Text: "max_completion_tokens is too large", Cause: wire.TooLong},
	{Text: "LoRA adapter", Cause: "it lacks the adapter"},
	{Text: "only supports text input", Cause: wire.NoMedia},
	{Text: "Response store is disabled", Cause: "it stores no responses"},
	{Text: "--is-embedding", Cause: wire.NoEmbedding},
	{Text: "The server is not configured", Cause: wire.NoFeature},
	{Text: "--enable-", Cause: wire.NoFeature},
}

const queueFull = "The request queue is full."

// Refusal implements engine.Protocol.
func (Engine) Refusal(status int, message string) engine.Refusal {
	refusal := wire.RefusalOf(status, message, settingPhrases)
	refusal.NotKept = refusal.NotKept || strings.Contains(message, "session id") && strings.HasSuffix(message, "does not exist")
	refusal.Full = refusal.Full || message == queueFull
	refusal.Unpaired = status == http.StatusBadRequest && (strings.Contains(message, "without bootstrap room") || strings.Contains(message, "without a bootstrap host"))
	return refusal
}

package prompt

import (
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// answerMarks begin the model's turn in the common chat templates, as a body's JSON may spell them.
var answerMarks = []string{">assistant", `\u003eassistant`, "turn>model", `turn\u003emodel`, "[/INST]", `\nAssistant:`}

// Opening hashes a conversation as far as the end of its first user message, which every later turn repeats.
// It needs no tokenizer and allocates little. A prompt that shows no turns is hashed whole.
func Opening(route Route, body []byte) uint64 {
	w := newWorkspace()
	defer w.release()
	_ = w.fields.scan(body) // the worker is the judge of what is valid
	raw, digest := w.fields.raw, xxhash.New()
	switch route {
	case Chat, Messages, CountTokens:
		hashContent(digest, raw(fieldSystem))
		hashFirstTurn(digest, raw(fieldMessages))
	case Responses:
		hashContent(digest, raw(fieldInstructions))
		hashFirstTurn(digest, raw(fieldInput))
	case Generate, Completions:
		for _, name := range []field{fieldText, fieldPrompt, fieldInputIDs} {
			text := raw(name)
			for _, mark := range answerMarks {
				text, _, _ = strings.Cut(text, mark)
			}
			_, _ = digest.WriteString(text) // it never fails
		}
	default:
		return xxhash.Sum64(body)
	}
	return digest.Sum64()
}

func hashFirstTurn(digest *xxhash.Digest, messages string) {
	if !isArray(messages) {
		hashContent(digest, messages)
		return
	}
	ended := false
	_ = pyjson.Elements(messages, func(message string) {
		if !ended {
			hashContent(digest, rawMember(message, "content"))
			ended = scalarMember(message, "role").Str() == "user"
		}
	})
}

// hashContent takes a text the same whether or not it is in a list of parts. It leaves
// out cache_control, which clients move to the latest message at each turn.
func hashContent(digest *xxhash.Digest, content string) {
	if !isArray(content) {
		_, _ = digest.WriteString(content)
		return
	}
	_ = pyjson.Elements(content, func(part string) {
		_ = pyjson.Members(part, func(key string, value pyjson.Span) {
			if key != "type" && key != "cache_control" {
				_, _ = digest.WriteString(part[value.Start:value.End])
			}
		})
	})
}

func rawMember(object, name string) (raw string) {
	_ = pyjson.Members(object, func(key string, value pyjson.Span) {
		if key == name {
			raw = object[value.Start:value.End]
		}
	})
	return raw
}

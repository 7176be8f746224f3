package prompt

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// Route is the API that a body was sent to.
type Route uint8

// The routes whose bodies hold a prompt.
const (
	Generate Route = iota
	Chat
	Completions
	Embeddings
	Rerank
	Classify
	Score
	Messages
	CountTokens
	Responses
	// Of these only the model is read: from JSON, and from a multipart form.
	Other
	Form
)

var routePaths = []string{
	Generate:    "/generate",
	Chat:        "/v1/chat/completions",
	Completions: "/v1/completions",
	Embeddings:  "/v1/embeddings",
	Rerank:      "/v1/rerank",
	Classify:    "/v1/classify",
	Score:       "/v1/score",
	Messages:    "/v1/messages",
	CountTokens: "/v1/messages/count_tokens",
	Responses:   "/v1/responses",
}

// String returns the route's path, if it has one.
func (r Route) String() string {
	if r >= Other {
		return "other"
	}
	return routePaths[r]
}

func (r Route) streams() bool {
	return r == Generate || r == Chat || r == Completions || r == Messages || r == Responses
}

// ParseRoute takes a route's path, or one word of it such as "chat".
func ParseRoute(name string) (Route, error) {
	wanted := strings.ToLower(strings.Trim(name, "/"))
	words := make([]string, len(routePaths))
	for route, path := range routePaths {
		words[route] = path[strings.LastIndexByte(path, '/')+1:]
	}
	words[Chat] = "chat"
	if route := max(slices.Index(routePaths, "/"+wanted), slices.Index(words, wanted)); route >= 0 {
		return Route(route), nil
	}
	return 0, fmt.Errorf("%q is not a route; use a path or one of %s", name, strings.Join(words, ", "))
}

// InferRoute tells from a body's fields which route it was written for. Where
// several would take it, it prefers chat to messages and embeddings to responses.
func InferRoute(body []byte) (Route, error) {
	w := newWorkspace()
	defer w.release()
	if err := w.fields.scan(body); err != nil {
		return 0, err
	}
	has := func(names ...field) bool { return slices.ContainsFunc(names, w.fields.has) }
	switch {
	case has(fieldMessages) && (has(fieldSystem) || w.hasAnthropicShapes()):
		return Messages, nil
	case has(fieldMessages):
		return Chat, nil
	case has(fieldPrompt):
		return Completions, nil
	case has(fieldText, fieldInputIDs) && !has(fieldInput):
		return Generate, nil
	case has(fieldInput) && (has(fieldInstructions, fieldTools, fieldReasoning, fieldPreviousResponseID, fieldStream, fieldMaxOutputTokens) || w.hasInputItems()):
		return Responses, nil
	case has(fieldInput):
		return Embeddings, nil
	case has(fieldDocuments):
		return Rerank, nil
	case has(fieldItems):
		return Score, nil
	}
	return 0, errors.New("no prompt: want one of the fields messages, prompt, text, input_ids, input, documents or items")
}

// InvokedRoute returns the route that a worker takes a body on /invocations for.
func InvokedRoute(body []byte) Route {
	w := newWorkspace()
	defer w.release()
	_ = w.fields.scan(body) // the worker is the judge of what is valid
	switch {
	case w.fields.has(fieldMessages):
		return Chat
	case w.fields.has(fieldPrompt):
		return Completions
	}
	return Embeddings
}

func (w *workspace) hasAnthropicShapes() bool {
	tools, _ := w.tree(fieldTools)
	if slices.ContainsFunc(tools.Elements(), func(tool pyjson.Value) bool { return !tool.Get("input_schema").IsNone() }) {
		return true
	}
	messages, _ := w.tree(fieldMessages)
	for _, message := range messages.Elements() {
		for _, block := range message.Get("content").Elements() {
			switch block.Get("type").Str() {
			case "tool_use", "tool_result", "image", "search_result":
				return true
			}
		}
	}
	return false
}

func (w *workspace) hasInputItems() bool {
	first, _ := firstElement(w.fields.raw(fieldInput))
	item, _ := w.parser.Parse(first)
	return !item.Get("role").Or(item.Get("type")).IsNone()
}

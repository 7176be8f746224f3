package engine

import (
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"
)

// A Route is a path on which a worker takes POST requests for inference.
type Route struct {
	Path string
	// Form says that its bodies are multipart forms, and not JSON.
	Form bool
}

// Neither a path's prefix nor its key tells inference from administration: both engines load adapters under /v1.
// What does is the body, which for inference names a model, or how to sample from it, and has an input.
var (
	modelFields = []string{"model", "sampling_params"}
	inputFields = []string{"messages", "prompt", "input", "inputs", "input_ids", "token_ids", "text", "texts", "query", "contents", "questions", "file"}
)

var (
	plainPath = regexp.MustCompile(`^(/[\w-][\w.:-]{0,63}){1,8}$`)
	// A route that acts on the worker can have such a body too, as one that pins a prompt in the cache would.
	actingPath = regexp.MustCompile(`(?i)[/_.:-](admin|internal|debug|(un|re|pre)?load|set|update|reset|flush|clear|delete|remove|add|(un)?pin|evict|prefetch|warm_?up|` +
		`cache|weights?|loras?|adapters?|config|configure|profile|train|training|fine_?tun\w*|checkpoint|abort|pause|sleep|shutdown)([/_.:-]|$)`)
)

// InferenceRoutes reads the worker's description of its own API. It leaves out every route that is not plainly inference.
func (e Endpoint) InferenceRoutes(ctx context.Context) ([]Route, error) {
	document, err := e.Get(ctx, "/openapi.json")
	if err != nil {
		return nil, err
	}
	return inferenceRoutes(document)
}

type schema struct {
	Ref        string `json:"$ref"`
	AnyOf      []schema
	Properties map[string]ignored
}

type ignored struct{}

func (*ignored) UnmarshalJSON([]byte) error { return nil }

func inferenceRoutes(document []byte) (routes []Route, _ error) {
	var api struct {
		Paths map[string]struct {
			Post struct {
				RequestBody struct {
					Content map[string]struct{ Schema schema }
				}
			}
		}
		Components struct{ Schemas map[string]schema }
	}
	if json.Unmarshal(document, &api) != nil {
		return nil, errors.New("GET /openapi.json: the reply is no OpenAPI document")
	}
	infers := func(s schema) bool {
		if s.Ref != "" {
			s = api.Components.Schemas[strings.TrimPrefix(s.Ref, "#/components/schemas/")]
		}
		has := func(name string) bool { _, found := s.Properties[name]; return found }
		return slices.ContainsFunc(modelFields, has) && slices.ContainsFunc(inputFields, has)
	}
	for path, item := range api.Paths {
		takes := func(mediaType string) bool {
			body := item.Post.RequestBody.Content[mediaType].Schema
			return infers(body) || slices.ContainsFunc(body.AnyOf, infers)
		}
		// FastAPI describes a form with files under either type.
		form := takes("multipart/form-data") || takes("application/x-www-form-urlencoded")
		if (form || takes("application/json")) && plainPath.MatchString(path) && !actingPath.MatchString(path) {
			routes = append(routes, Route{path, form})
		}
	}
	slices.SortFunc(routes, func(a, b Route) int { return strings.Compare(a.Path, b.Path) })
	return routes, nil
}

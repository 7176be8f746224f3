package prompt

import (
	"errors"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
	"github.com/warmpath/warmpath/internal/prompt/traits"
)

var null = pyjson.Value{Kind: pyjson.Null}

// templateTools returns tools as the given release hands them to the template:
// its request model adds, drops and reorders keys, and templates print them all.
func templateTools(tools []pyjson.Value, t traits.Rendering, checksSchemas bool) ([]pyjson.Value, error) {
	shown := make([]pyjson.Value, len(tools))
	for i, tool := range tools {
		function := tool.Get("function")
		if function.Get("name").Kind != pyjson.String {
			return nil, errors.New("tools: want function.name in each tool")
		}
		if parameters := function.Get("parameters"); checksSchemas && !parameters.IsNone() {
			repaired, err := repairSchema(parameters, t)
			if err != nil {
				return nil, err
			}
			function = function.With("parameters", repaired)
		}

		deferred := tool.Get("defer_loading").Or(pyjson.Value{})
		if t.NoDeferLoading {
			deferred = pyjson.Value{}
		} else if t.NullDeferLoading {
			deferred = deferred.Or(null)
		}
		shown[i] = pyjson.NewObject(
			tool.Get("type").Or(pyjson.NewString("function")).Named("type"),
			templateFunction(function, deferred, t).Named("function"),
			deferred.Named("defer_loading"),
		)
	}
	return shown, nil
}

func templateFunction(function, toolDeferred pyjson.Value, t traits.Rendering) pyjson.Value {
	strict := function.Get("strict").Or(pyjson.Value{})
	if t.ReordersToolKeys {
		strict = pyjson.NewBool(isTrue(strict))
	}
	deferred := function.Get("defer_loading").Or(toolDeferred).Or(pyjson.Value{})
	if t.NoDeferLoading {
		deferred = pyjson.Value{}
	}
	declared := pyjson.NewObject(
		function.Get("description").Or(null).Named("description"),
		function.Get("name"),
		function.Get("parameters").Or(null).Named("parameters"),
		strict.Named("strict"),
		deferred.Named("defer_loading"),
	)
	if t.ReordersToolKeys {
		return declared
	}

	ordered := make([]pyjson.Value, 0, len(declared.Items))
	for _, sent := range function.Items {
		if member := declared.Get(sent.Key); member.Kind != pyjson.Absent {
			ordered = append(ordered, member)
		}
	}
	for _, member := range declared.Items {
		if function.Get(member.Key).Kind == pyjson.Absent {
			ordered = append(ordered, member)
		}
	}
	return pyjson.NewObject(ordered...)
}

// briefFunction has the three keys that the formats without a template show.
func briefFunction(function pyjson.Value) pyjson.Value {
	return pyjson.NewObject(
		function.Get("name"),
		function.Get("description").Or(pyjson.NewString("")).Named("description"),
		function.Get("parameters").Or(pyjson.NewObject()).Named("parameters"),
	)
}

// bareFunctions strips the {"type":"function"} wrapper from each tool.
func bareFunctions(tools []pyjson.Value) []pyjson.Value {
	functions := make([]pyjson.Value, len(tools))
	for i, tool := range tools {
		functions[i] = tool.Get("function")
	}
	return functions
}

// adaptTools does what the tokenizer's own code does to the tools before the template gets them.
func (e *Encoder) adaptTools(tools []pyjson.Value) error {
	if !e.tokenizer.SortsTools() || len(tools) == 0 {
		return nil
	}
	if e.template.Mentions("tools_ts_str") {
		return errors.New("tools: this model's tokenizer writes them as TypeScript, with code of its own")
	}
	for i := range tools {
		tools[i] = withSortedKeys(tools[i])
	}
	return nil
}

func withSortedKeys(v pyjson.Value) pyjson.Value {
	v.Items = slices.Clone(v.Items)
	for i := range v.Items {
		v.Items[i] = withSortedKeys(v.Items[i])
	}
	slices.SortFunc(v.Members(), func(a, b pyjson.Value) int { return strings.Compare(a.Key, b.Key) })
	return v
}

package prompt

import (
	"errors"
	"iter"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
	"github.com/warmpath/warmpath/internal/prompt/traits"
)

// repairSchema changes a tool's parameters as the worker does before it
// validates them. The changes show in the prompt. Nested values change in place.
func repairSchema(schema pyjson.Value, t traits.Rendering) (pyjson.Value, error) {
	if !t.KeepsSchemaTypes {
		renameTypes(schema)
	}
	if !t.KeepsNestedDefinitions {
		return hoistDefinitions(schema)
	}
	return schema, nil
}

func holdsDefinitions(key string) bool { return key == "$defs" || key == "definitions" }

// subschemas yields the schemas directly inside a schema, each with its keyword.
func subschemas(schema pyjson.Value) iter.Seq2[string, *pyjson.Value] {
	return func(yield func(string, *pyjson.Value) bool) {
		for i := range schema.Members() {
			member := &schema.Items[i]
			var children []pyjson.Value
			switch member.Key {
			case "properties", "patternProperties", "dependentSchemas", "$defs", "definitions":
				children = member.Members()
			case "anyOf", "oneOf", "allOf", "prefixItems", "items", "additionalProperties", "not", "if", "then", "else",
				"contains", "propertyNames", "unevaluatedItems", "unevaluatedProperties":
				children = member.Elements()
				if member.Kind == pyjson.Object {
					children = schema.Items[i : i+1]
				}
			}
			for j := range children {
				if !yield(member.Key, &children[j]) {
					return
				}
			}
		}
	}
}

// renameTypes turns type names from databases and programming languages into JSON Schema's.
func renameTypes(schema pyjson.Value) {
	for i := range schema.Members() {
		member := &schema.Items[i]
		if member.Key != "type" {
			continue
		}
		switch member.Kind {
		case pyjson.String:
			member.Text = standardType(member.Text)
		case pyjson.Array:
			member.Items = standardTypes(member.Items)
		}
	}
	for _, child := range subschemas(schema) {
		renameTypes(*child)
	}
}

func standardTypes(names []pyjson.Value) []pyjson.Value {
	var distinct []pyjson.Value
	seen := map[string]bool{}
	for _, name := range names {
		name.Text = standardType(name.Text)
		if !seen[name.Text] {
			seen[name.Text] = true
			distinct = append(distinct, name)
		}
	}
	return distinct
}

func standardType(name string) string {
	base, _, _ := strings.Cut(name, "(")
	base = strings.ToLower(strings.TrimSpace(base))
	// Some names may go on with a size or a parameter, as in int32 and list[str].
	stem := base[:strings.IndexAny(base+" ", "0123456789[< \t")]
	for _, t := range schemaTypes {
		if base == t.name || slices.Contains(t.aliases, base) || slices.Contains(t.stems, stem) {
			return t.name
		}
	}
	return name
}

var schemaTypes = []struct {
	name           string
	aliases, stems []string
}{
	{"string", strings.Fields("str text varchar char enum uuid date datetime time timestamp binary blob bytea bytes varbinary"), nil},
	{"object", []string{"map"}, []string{"dict"}},
	{"array", []string{"arr", "tuple", "set"}, []string{"list"}},
	{"integer", []string{"bigint", "smallint", "tinyint"}, []string{"int", "uint", "long", "short", "unsigned"}},
	{"number", []string{"double", "decimal", "real", "numeric"}, []string{"num", "float"}},
	{"boolean", []string{"bool"}, nil},
	{"null", nil, nil},
}

// definitions are the ones nested in a schema, for one of the two keywords.
type definitions struct {
	inOrder []pyjson.Value
	places  map[string]int
	used    map[string]bool
}

// hoistDefinitions copies nested definitions to the root, if a $ref looks for them there.
func hoistDefinitions(root pyjson.Value) (pyjson.Value, error) {
	if !hasNestedDefinitions(root) {
		return root, nil
	}
	keywords := slices.DeleteFunc([]string{"$defs", "definitions"}, func(key string) bool { return root.Get(key).Kind != pyjson.Absent })
	nested := map[string]*definitions{}
	for _, keyword := range keywords {
		nested[keyword] = &definitions{places: map[string]int{}, used: map[string]bool{}}
	}
	if !collectDefinitions(root, nested) {
		return root, nil
	}
	if err := markUsed(&root, nested); err != nil {
		return root, err
	}
	for _, keyword := range keywords {
		found := nested[keyword]
		if needed := slices.DeleteFunc(found.inOrder, func(d pyjson.Value) bool { return !found.used[d.Key] }); len(needed) > 0 {
			root = root.With(keyword, pyjson.NewObject(needed...))
		}
	}
	return root, nil
}

func hasNestedDefinitions(schema pyjson.Value) bool {
	for _, child := range subschemas(schema) {
		if slices.ContainsFunc(child.Members(), func(m pyjson.Value) bool { return holdsDefinitions(m.Key) }) || hasNestedDefinitions(*child) {
			return true
		}
	}
	return false
}

// collectDefinitions reports false if a name is ambiguous: defined in two ways,
// or under a schema with an id of its own.
func collectDefinitions(schema pyjson.Value, nested map[string]*definitions) bool {
	for keyword, found := range nested {
		for _, definition := range schema.Get(keyword).Members() {
			if place, ok := found.places[definition.Key]; !ok {
				found.places[definition.Key] = len(found.inOrder)
				found.inOrder = append(found.inOrder, definition)
			} else if !found.inOrder[place].Equal(definition) {
				return false
			}
		}
	}
	for _, child := range subschemas(schema) {
		if child.Get("$id").Kind != pyjson.Absent || child.Get("id").Kind != pyjson.Absent || !collectDefinitions(*child, nested) {
			return false
		}
	}
	return true
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

// markUsed follows every $ref that can be reached from the root.
func markUsed(root *pyjson.Value, nested map[string]*definitions) error {
	// Following a pointer scans the objects on its way. Many pointers through
	// wide objects would take quadratic time, so each schema visited adds a few steps to the budget.
	const membersPerSchema = 256
	budget := 0
	visited := map[*pyjson.Value]bool{}
	for pending := []*pyjson.Value{root}; len(pending) > 0; pending = pending[1:] {
		schema := *pending[0]
		if len(schema.Members()) == 0 || visited[&schema.Items[0]] {
			continue
		}
		visited[&schema.Items[0]] = true
		budget += membersPerSchema
		for keyword, child := range subschemas(schema) {
			if !holdsDefinitions(keyword) {
				pending = append(pending, child)
			}
		}

		pointer, ok := strings.CutPrefix(schema.Get("$ref").Str(), "#/")
		if !ok {
			continue
		}
		if decoded, err := url.PathUnescape(pointer); err == nil {
			pointer = decoded
		}
		target, path := *root, strings.SplitN(pointer, "/", pyjson.MaxDepth+1)
		for i := range path {
			path[i] = pointerEscapes.Replace(path[i])
		}
		if found := nested[path[0]]; found != nil && len(path) > 1 {
			if place, ok := found.places[path[1]]; ok {
				found.used[path[1]] = true
				target, path = found.inOrder[place], path[2:]
			}
		}
		for _, step := range path {
			budget -= len(target.Members())
			if budget < 0 {
				return errors.New("tools: a schema has too many references into wide objects")
			}
			if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(target.Elements()) {
				target = target.Items[i]
			} else {
				target = target.Get(step)
			}
		}
		pending = append(pending, &target)
	}
	return nil
}

package prompt

import (
	"bytes"
	"strings"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// typeScript writes a JSON schema as the type that gpt-oss was trained to read.
func (h harmonyWriter) typeScript(schema pyjson.Value, indent string) {
	if h.err != nil {
		return
	}
	if variants := schema.Get("oneOf"); variants.Kind == pyjson.Array {
		for _, variant := range variants.Items {
			h.text("\n")
			h.variant(variant, indent, variant.Get("description"), true)
		}
		return
	}
	if h.union(schema.Get("type"), func(name string) { h.text(strings.Replace(name, "integer", "number", 1)) }) {
		return
	}
	switch kind, items := schema.Get("type").Str(), schema.Get("items"); {
	case kind == "object":
		h.object(schema, indent)
	case kind == "string" && h.union(schema.Get("enum"), func(value string) { h.text(`"`, value, `"`) }):
	case kind == "string", kind == "number", kind == "boolean":
		h.text(kind)
	case kind == "integer":
		h.text("number")
	case kind == "array" && items.Kind == pyjson.Absent:
		h.text("Array<any>")
	case kind == "array":
		h.typeScript(items, indent)
		h.text("[]")
	default:
		h.text("any")
	}
}

// union writes the strings in a list with bars between them, and reports whether there were any.
func (h harmonyWriter) union(list pyjson.Value, write func(string)) (wrote bool) {
	for _, item := range list.Elements() {
		if item.Kind != pyjson.String {
			continue
		}
		if wrote {
			h.text(" | ")
		}
		write(item.Text)
		wrote = true
	}
	return wrote
}

func (h harmonyWriter) nullable(schema pyjson.Value, indent string) {
	start := len(h.w.text)
	if h.typeScript(schema, indent); schema.Get("nullable").Kind == pyjson.True && !bytes.Contains(h.w.text[start:], []byte("null")) {
		h.text(" | null")
	}
}

func (h harmonyWriter) comment(indent string, text pyjson.Value, end string) {
	if text.Kind == pyjson.String {
		h.text(indent, "// ", text.Text, "\n", end)
	}
}

// byDefault writes a schema's default, if it has one. Where quotesEnums is false, an enum's goes without quotes.
func (h harmonyWriter) byDefault(schema pyjson.Value, quotesEnums bool, before, after string) {
	value, isEnum := schema.Get("default"), len(schema.Get("enum").Elements()) > 0
	if value.Kind == pyjson.Absent {
		return
	}
	switch h.text(before, "default: "); {
	case value.Kind != pyjson.String, isEnum && quotesEnums:
		h.json(value)
	case isEnum:
		h.text(value.Text)
	default:
		h.text(`"`, value.Text, `"`)
	}
	h.text(after)
}

func (h harmonyWriter) variant(schema pyjson.Value, indent string, description pyjson.Value, quotesEnums bool) {
	h.text(indent, " | ")
	h.nullable(schema, indent+"   ")
	before := " // "
	if description.Kind == pyjson.String {
		h.text(before, description.Text)
		before = " "
	}
	h.byDefault(schema, quotesEnums, before, "")
}

func (h harmonyWriter) object(schema pyjson.Value, indent string) {
	h.comment(indent, schema.Get("description"), "")
	h.text("{\n")
	required := map[string]bool{}
	for _, name := range schema.Get("required").Elements() {
		required[name.Str()] = true
	}
	for _, property := range schema.Get("properties").Members() {
		colon, variants := "?:", property.Get("oneOf")
		if required[property.Key] {
			colon = ":"
		}
		h.comment(indent, property.Get("title"), indent+"//\n")
		if variants.Kind == pyjson.Absent {
			h.comment(indent, property.Get("description"), "")
		}
		h.examples(property.Get("examples").Elements(), indent)
		if variants.Kind == pyjson.Array {
			h.propertyWithVariants(property, colon, indent)
			continue
		}
		h.text(indent, property.Key, colon, " ")
		h.nullable(property, indent+"    ")
		h.text(",")
		h.byDefault(property, false, " // ", "")
		h.text("\n")
	}
	h.text(indent, "}")
}

func (h harmonyWriter) examples(examples []pyjson.Value, indent string) {
	if len(examples) > 0 {
		h.text(indent, "// Examples:\n")
	}
	for _, example := range examples {
		if example.Kind == pyjson.String {
			h.text(indent, `// - "`, example.Text, "\"\n")
		}
	}
}

// propertyWithVariants writes the property's description only if the first variant has another, and then in place of that.
func (h harmonyWriter) propertyWithVariants(property pyjson.Value, colon, indent string) {
	own, variants := property.Get("description"), property.Get("oneOf").Items
	if len(variants) == 0 || !own.Equal(variants[0].Get("description")) {
		h.comment(indent, own, "")
	}
	h.byDefault(property, false, indent+"// ", "\n")
	h.text(indent, property.Key, colon, "\n")
	for i, variant := range variants {
		description := variant.Get("description")
		if own.Kind == pyjson.String && (i == 0 || own.Equal(description)) {
			description = pyjson.Value{}
		}
		h.variant(variant, indent, description, false)
		h.text("\n")
	}
	h.text(indent, ",\n")
}

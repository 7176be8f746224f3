package sglang

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strings"

	"github.com/warmpath/warmpath/internal/engine/wire"
)

// An object is a worker's metadata. A member of the wrong type reads as a missing one.
type object map[string]any

// Python writes these numbers, which JSON lacks. Matching strings too keeps the search out of them.
var stringOrNonFinite = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|NaN|-?Infinity`)

// parseObject returns nil for anything else. Numbers keep their spelling, and those that are not finite are null.
// The text is returned too, for a member whose keys must keep their order.
func parseObject(text []byte) (parsed object, spelled wire.Field) {
	if !json.Valid(text) {
		text = stringOrNonFinite.ReplaceAllFunc(text, func(match []byte) []byte {
			if match[0] == '"' {
				return match
			}
			return []byte("null")
		})
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&parsed) != nil {
		return nil, ""
	}
	return parsed, wire.Of(text)
}

func (o object) text(key string) string {
	text, _ := o[key].(string)
	return text
}

func (o object) count(key string) int {
	number, _ := o[key].(json.Number)
	return wire.Field(number).Count()
}

func (o object) float(key string) float64 {
	number, _ := o[key].(json.Number)
	value, _ := number.Float64() // zero if there is none
	return value
}

// first returns the first element of a list, or nil.
func (o object) first(key string) any {
	if list, _ := o[key].([]any); len(list) > 0 {
		return list[0]
	}
	return nil
}

func asObject(value any) object {
	members, _ := value.(map[string]any)
	return members
}

// toJSON writes an object's keys in order, and nothing for nil.
func toJSON(value any) string {
	if value == nil {
		return ""
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // it has been parsed
	return strings.TrimSpace(text.String())
}

package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/fleet"
)

// A field is a member of a body that a route takes.
type field struct {
	name string
	into any
	// want names its type in an error.
	want string
}

// changeableFields are those that can be set for a running worker.
func changeableFields(changes *fleet.Changes) []field {
	return []field{
		{"api_key", &changes.Key, "a string"},
		{"admin_api_key", &changes.AdminKey, "a string"},
		{"labels", (*labels)(&changes.Labels), "an object of strings"},
		{"priority", &changes.Priority, "a whole number"},
		{"cost", &changes.Cost, "a number"},
		{"cordoned", &changes.Cordoned, "true or false"},
	}
}

// labels refuses a null, which encoding/json would turn into "" where the caller means to delete.
type labels map[string]string

func (l *labels) UnmarshalJSON(text []byte) error {
	var values map[string]*string
	if err := json.Unmarshal(text, &values); err != nil {
		return err
	}
	*l = make(labels, len(values))
	for name, value := range values {
		if value == nil {
			return errors.New("a label is null")
		}
		(*l)[name] = *value
	}
	return nil
}

// fieldNames sorts the members of a body into those that were read, were null, or are unknown.
type fieldNames struct{ given, null, unknown []string }

// readFields quotes no value, since any of them could be a key.
func readFields(r *http.Request, fields []field) (fieldNames, error) {
	var members map[string]json.RawMessage
	body, err := io.ReadAll(r.Body)
	if err != nil || json.Unmarshal(body, &members) != nil || members == nil {
		return fieldNames{}, errors.New("the body is not a JSON object")
	}
	var names fieldNames
	for _, name := range slices.Sorted(maps.Keys(members)) {
		at := slices.IndexFunc(fields, func(f field) bool { return strings.EqualFold(f.name, name) })
		switch {
		case at < 0:
			names.unknown = append(names.unknown, name)
		case string(members[name]) == "null":
			names.null = append(names.null, fields[at].name)
		case json.Unmarshal(members[name], fields[at].into) != nil:
			return fieldNames{}, fmt.Errorf("the field %s has the wrong type; it takes %s", fields[at].name, fields[at].want)
		default:
			names.given = append(names.given, fields[at].name)
		}
	}
	return names, nil
}

func namesOf(fields []field) (names []string) {
	for _, f := range fields {
		names = append(names, f.name)
	}
	return names
}

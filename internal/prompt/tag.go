package prompt

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/warmpath/warmpath/internal/pyjson"
)

// A Tag starts every name that one tenant gives a worker: of a request, a stored
// response, a session or a cache. A worker then keeps tenants apart by itself.
// All tags have one length, and need no escaping in JSON or a URL.
type Tag string

// responsePrefix stays in front, since the worker looks for it.
const responsePrefix = "resp_"

// Add returns a name as the worker knows it.
func (t Tag) Add(name string) string {
	if rest, ok := strings.CutPrefix(name, responsePrefix); ok {
		return responsePrefix + string(t) + rest
	}
	return string(t) + name
}

// Remove returns a name as the tenant knows it.
func (t Tag) Remove(name string) string { return strings.Replace(name, string(t), "", 1) }

// Naming says which names a route's body must have, whether or not the client gave them.
type Naming struct {
	// Salt is false if tenants share caches. The client's own cache_salt is then left alone.
	Salt bool
	// Response and Session say that the request makes one.
	Response, Session bool
}

const (
	maxTagEdits       = 16
	maxTaggedBytes    = 4 << 20
	maxTaggedElements = 1 << 16
)

var errTooManyNames = fmt.Errorf("a field of ids is repeated, or is over %d bytes or %d ids", maxTaggedBytes, maxTaggedElements)

// Edits returns, in order, the edits that tag every name in a body. It fails on a
// body that is no JSON object, in which a worker might find names that it has missed.
func (t Tag) Edits(body []byte, naming Naming) ([]Edit, error) {
	text := unsafe.String(unsafe.SliceData(body), len(body))
	var edits []Edit
	var problem error
	var named []string
	var continuesSession bool
	end, separator := strings.IndexByte(text, '{')+1, ""
	err := pyjson.Members(text, func(key string, at pyjson.Span) {
		end, separator = at.End, ","
		value := text[at.Start:at.End]
		if !isName(key, naming) {
			return
		}
		if len(edits) == maxTagEdits || len(value) > maxTaggedBytes {
			problem = errTooManyNames
			return
		}
		// Of a repeated key the last counts, and so does the one that is added after a null.
		named = slices.DeleteFunc(named, func(name string) bool { return name == key })
		if value == "null" {
			return
		}
		tagged, err := t.inValue(value)
		named, edits, problem = append(named, key), append(edits, Edit{at.Start, at.End, tagged}), errors.Join(problem, err)
		continuesSession = continuesSession || key == "session_params"
	})
	if err != nil || problem != nil {
		return nil, errors.Join(err, problem)
	}
	for _, member := range []struct {
		needed      bool
		key, prefix string
	}{
		{naming.Salt, "cache_salt", ""}, {naming.Response, "request_id", responsePrefix}, {naming.Session, "session_id", ""},
		// A later turn names this one by its rid, and will be tagged.
		{continuesSession, "rid", ""},
	} {
		if !member.needed || slices.Contains(named, member.key) {
			continue
		}
		name := member.prefix
		if member.key != "cache_salt" {
			name += strings.ToLower(rand.Text())
		}
		edits, separator = append(edits, Edit{end, end, fmt.Sprintf(`%s"%s":"%s"`, separator, member.key, t.Add(name))}), ","
	}
	return edits, nil
}

func isName(key string, naming Naming) bool {
	switch key {
	case "rid", "request_id", "previous_response_id", "session_id", "session_params":
		return true
	}
	return key == "cache_salt" && naming.Salt
}

// inValue tags a name, or each of a list.
func (t Tag) inValue(json string) (string, error) {
	if !isArray(json) {
		return t.inElement(json)
	}
	var elements []string
	var problem error
	err := pyjson.Elements(json, func(element string) {
		if len(elements) == maxTaggedElements {
			problem = errTooManyNames
		}
		if problem == nil {
			element, problem = t.inElement(element)
			elements = append(elements, element)
		}
	})
	return "[" + strings.Join(elements, ",") + "]", errors.Join(err, problem)
}

// inElement tags a string, or the names in a session's parameters. The worker refuses any other value.
func (t Tag) inElement(json string) (string, error) {
	if isString(json) {
		return `"` + t.Add(json[1:]), nil
	}
	if !isObject(json) {
		return json, nil
	}
	var tagged strings.Builder
	copied, names := 0, 0
	err := pyjson.Members(json, func(key string, at pyjson.Span) {
		if (key == "id" || key == "rid") && isString(json[at.Start:]) && names < maxTagEdits {
			tagged.WriteString(json[copied:at.Start] + `"` + t.Add(json[at.Start+1:at.End]))
			copied, names = at.End, names+1
		}
	})
	if names == maxTagEdits {
		return "", errTooManyNames
	}
	return tagged.String() + json[copied:], err
}

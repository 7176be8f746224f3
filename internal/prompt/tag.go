package prompt

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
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
	maxTaggedBytes = 4 << 20
	maxTaggedNames = 1 << 16
	// Tagging a list of empty names takes this much for each of its bytes.
	taggingBytesPerByte = 32
)

// ErrNoRoom says that reserve has refused.
var ErrNoRoom = errors.New("no memory")

var errTooManyNames = fmt.Errorf("a field of ids is repeated, or they are over %d bytes or %d ids", maxTaggedBytes, maxTaggedNames)

// A tagger tags the names of one body.
type tagger struct {
	tag   Tag
	names int
	text  strings.Builder
	err   error
}

// Edits returns, in order, the edits that tag every name in a body. It fails on a
// body that is no JSON object, in which a worker might find names that it has
// missed. It asks reserve for the memory that each field takes.
func (t Tag) Edits(body []byte, naming Naming, reserve func(bytes int64) bool) ([]Edit, error) {
	text := unsafe.String(unsafe.SliceData(body), len(body))
	var edits []Edit
	named, size, tagger := map[string]bool{}, 0, tagger{tag: t}
	end, separator := strings.IndexByte(text, '{')+1, ""
	err := pyjson.Members(text, func(key string, at pyjson.Span) {
		end, separator = at.End, ","
		if !isName(key, naming) || tagger.err != nil {
			return
		}
		value := text[at.Start:at.End]
		_, repeated := named[key]
		named[strings.Clone(key)], size = value != "null", size+len(value)
		switch {
		case repeated || size > maxTaggedBytes:
			tagger.err = errTooManyNames
		case !reserve(int64(min(taggingBytesPerByte*len(value), 4*maxTaggedBytes))):
			tagger.err = ErrNoRoom
		default:
			edits = append(edits, Edit{at.Start, at.End, tagger.inValue(value)})
		}
	})
	if err := cmp.Or(tagger.err, err); err != nil {
		return nil, err
	}
	// If the body has a null here, the member that is added after it wins.
	for _, member := range []struct {
		needed      bool
		key, prefix string
	}{
		{naming.Salt, "cache_salt", ""}, {naming.Response, "request_id", responsePrefix}, {naming.Session, "session_id", ""},
		// A later turn names this one by its rid, and will be tagged.
		{named["session_params"], "rid", ""},
	} {
		if !member.needed || named[member.key] {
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
func (t *tagger) inValue(json string) string {
	t.text.Reset()
	if !isArray(json) {
		t.inElement(json)
		return t.text.String()
	}
	separator := ""
	t.text.WriteString("[")
	err := pyjson.Elements(json, func(element string) {
		t.text.WriteString(separator)
		separator = ","
		t.inElement(element)
	})
	t.err = cmp.Or(t.err, err)
	t.text.WriteString("]")
	return t.text.String()
}

// inElement tags a string, or the names in a session's parameters. The worker refuses any other value.
func (t *tagger) inElement(json string) {
	if !isObject(json) {
		t.inName(json)
		return
	}
	copied := 0
	err := pyjson.Members(json, func(key string, at pyjson.Span) {
		if key == "id" || key == "rid" {
			t.text.WriteString(json[copied:at.Start])
			t.inName(json[at.Start:at.End])
			copied = at.End
		}
	})
	t.err = cmp.Or(t.err, err)
	t.text.WriteString(json[copied:])
}

func (t *tagger) inName(json string) {
	t.names++
	switch {
	case t.names > maxTaggedNames:
		t.err = errTooManyNames
	case isString(json):
		t.text.WriteString(`"` + t.tag.Add(json[1:]))
	default:
		t.text.WriteString(json)
	}
}

package sglang

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/valyala/fastjson"
)

var (
	// SGLang up to 0.5.23 shows its keys in /server_info, and later releases may
	// add fields, so this errs on the side of hiding. Launch commands quote keys too.
	secretName = regexp.MustCompile(`(?i)(^|[_-])(keys?|token|password|passwd|secrets?|credentials?|authorization)$|apikey|extra_config$|linker_config$|^launch_command$`)
	// A store or a proxy is often named with its password, and a download with its signature.
	secretURL = regexp.MustCompile(`://[^/\s]*:[^/\s]*@|://[^\s?]*\?\S*=`)
)

const (
	redactedText = "<redacted>"
	// A shorter secret would be found by chance in harmless values.
	minSoughtSecretBytes = 6
)

// secrets are the texts that nobody may be shown.
type secrets map[string]bool

// findSecrets takes the key that the worker was sent, and its replies.
func findSecrets(key string, replies ...*fastjson.Value) secrets {
	found := secrets{key: true}
	for _, reply := range replies {
		found.collect("", reply)
	}
	delete(found, "")
	return found
}

// collect passes a list's name on to its elements.
func (s secrets) collect(name string, value *fastjson.Value) {
	if text := value.GetStringBytes(); len(text) > 0 && secretName.MatchString(name) {
		s[string(text)] = true
	}
	for _, element := range value.GetArray() {
		s.collect(name, element)
	}
	value.GetObject().Visit(func(name []byte, member *fastjson.Value) { s.collect(string(name), member) })
}

// from returns a reply as valid JSON, without what is named like a secret or quotes one.
func (s secrets) from(reply *fastjson.Value) []byte {
	if reply == nil {
		return nil
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(s.without("", reply)) // these types always encode
	return []byte(strings.TrimSpace(text.String()))
}

func (s secrets) without(name string, value *fastjson.Value) any {
	switch kind := value.Type(); {
	case kind != fastjson.TypeString && kind != fastjson.TypeArray && kind != fastjson.TypeObject:
		if scalar := value.MarshalTo(nil); json.Valid(scalar) {
			return json.RawMessage(scalar)
		}
		return nil // Python's NaN or Infinity
	case secretName.MatchString(name):
		return redactedText
	case kind == fastjson.TypeString:
		return s.hide(string(value.GetStringBytes()))
	case kind == fastjson.TypeArray:
		elements := []any{}
		for _, element := range value.GetArray() {
			elements = append(elements, s.without("", element))
		}
		return elements
	}
	members := map[string]any{}
	value.GetObject().Visit(func(name []byte, member *fastjson.Value) {
		members[s.hide(string(name))] = s.without(string(name), member)
	})
	return members
}

func (s secrets) hide(text string) string {
	for secret := range s {
		if len(secret) >= minSoughtSecretBytes && strings.Contains(text, secret) {
			return redactedText
		}
	}
	if s[text] || secretURL.MatchString(text) {
		return redactedText
	}
	return text
}

package sglang

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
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
func findSecrets(key string, replies ...pyjson.Value) secrets {
	found := secrets{key: true}
	for _, reply := range replies {
		found.collect("", reply)
	}
	delete(found, "")
	return found
}

// collect passes a list's name on to its elements.
func (s secrets) collect(name string, value pyjson.Value) {
	if value.Kind == pyjson.String && secretName.MatchString(name) {
		s[value.Text] = true
	}
	for _, element := range value.Elements() {
		s.collect(name, element)
	}
	for _, member := range value.Members() {
		s.collect(member.Key, member)
	}
}

// from returns a reply as valid JSON, without what is named like a secret or quotes one.
func (s secrets) from(reply pyjson.Value) string {
	if reply.Kind == pyjson.Absent {
		return ""
	}
	return toJSON(s.without("", reply))
}

func (s secrets) without(name string, value pyjson.Value) pyjson.Value {
	switch {
	case value.Kind != pyjson.String && value.Kind != pyjson.Array && value.Kind != pyjson.Object:
		return value
	case secretName.MatchString(name):
		return pyjson.NewString(redactedText)
	case value.Kind == pyjson.String:
		return pyjson.NewString(s.hide(value.Text))
	}
	items := make([]pyjson.Value, len(value.Items))
	for i, item := range value.Items {
		items[i] = s.without(item.Key, item).Named(s.hide(item.Key))
	}
	return pyjson.Value{Kind: value.Kind, Items: items}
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

// toJSON writes an object's keys in order, and null for Python's NaN and Infinity.
func toJSON(value pyjson.Value) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(plain(value)) // these types always encode
	return strings.TrimSpace(text.String())
}

func plain(value pyjson.Value) any {
	switch value.Kind {
	case pyjson.True, pyjson.False:
		return value.Kind == pyjson.True
	case pyjson.String:
		return value.Text
	case pyjson.Number:
		if json.Valid([]byte(value.Text)) {
			return json.RawMessage(value.Text)
		}
	case pyjson.Array:
		elements := make([]any, len(value.Items))
		for i, element := range value.Items {
			elements[i] = plain(element)
		}
		return elements
	case pyjson.Object:
		members := make(map[string]any, len(value.Items))
		for _, member := range value.Items {
			members[member.Key] = plain(member)
		}
		return members
	}
	return nil
}

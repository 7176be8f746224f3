package sglang

import (
	"encoding/json"
	"regexp"
	"strings"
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
func findSecrets(key string, replies ...object) secrets {
	found := secrets{key: true}
	for _, reply := range replies {
		found.collect("", map[string]any(reply))
	}
	delete(found, "")
	return found
}

// collect passes a list's name on to its elements.
func (s secrets) collect(name string, value any) {
	switch value := value.(type) {
	case string:
		if secretName.MatchString(name) {
			s[value] = true
		}
	case []any:
		for _, element := range value {
			s.collect(name, element)
		}
	case map[string]any:
		for name, member := range value {
			s.collect(name, member)
		}
	}
}

// from returns a reply as valid JSON, without what is named like a secret or quotes one.
func (s secrets) from(reply object) string {
	if reply == nil {
		return ""
	}
	return toJSON(s.without("", map[string]any(reply)))
}

func (s secrets) without(name string, value any) any {
	switch value.(type) {
	case nil, bool, json.Number:
		return value
	}
	if secretName.MatchString(name) {
		return redactedText
	}
	switch value := value.(type) {
	case []any:
		elements := make([]any, len(value))
		for i, element := range value {
			elements[i] = s.without("", element)
		}
		return elements
	case map[string]any:
		members := make(map[string]any, len(value))
		for name, member := range value {
			members[s.hide(name)] = s.without(name, member)
		}
		return members
	}
	return s.hide(value.(string))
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

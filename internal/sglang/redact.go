package sglang

import (
	"regexp"
	"slices"
	"strings"

	"github.com/valyala/fastjson"
)

// SGLang up to 0.5.23 shows its keys in /server_info, and later releases may
// add fields, so this errs on the side of hiding. Launch commands quote keys too.
var secretName = regexp.MustCompile(`(?i)(^|[_-])(keys?|token|password|passwd|secrets?|credentials?|authorization)$|apikey|extra_config$|linker_config$|^launch_command$`)

// A shorter secret would be found by chance in harmless values.
const minSoughtSecretBytes = 6

// redacted returns a JSON object without its secrets. It hides what is named
// like one, and any text that quotes one of those or known.
func redacted(object *fastjson.Value, known string) []byte {
	if object == nil {
		return nil
	}
	secrets := []string{known}
	replaceMembers(object, func(name string, value *fastjson.Value) bool {
		kind := value.Type()
		hide := secretName.MatchString(name) && (kind == fastjson.TypeString || kind == fastjson.TypeArray || kind == fastjson.TypeObject)
		if hide {
			secrets = append(secrets, string(value.GetStringBytes()))
		}
		return hide
	})
	replaceMembers(object, func(_ string, value *fastjson.Value) bool {
		text := string(value.GetStringBytes())
		return slices.ContainsFunc(secrets, func(secret string) bool {
			return secret != "" && (text == secret || len(secret) >= minSoughtSecretBytes && strings.Contains(text, secret))
		})
	})
	return object.MarshalTo(nil)
}

func replaceMembers(container *fastjson.Value, hide func(name string, value *fastjson.Value) bool) {
	visit := func(name string, value *fastjson.Value) {
		if hide(name, value) {
			*value = *fastjson.MustParse(`"<redacted>"`)
		} else {
			replaceMembers(value, hide)
		}
	}
	for _, element := range container.GetArray() {
		visit("", element)
	}
	container.GetObject().Visit(func(name []byte, value *fastjson.Value) { visit(string(name), value) })
}

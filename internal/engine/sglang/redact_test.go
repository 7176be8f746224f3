package sglang

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"
)

const knownKey = "known-key"

// In want, # stands for a value that is hidden.
var redactions = []struct{ name, reply, want string }{
	{"keys", `{"admin_api_key":"b","api_key":"a"}`, `{"admin_api_key":#,"api_key":#}`},
	{"other names", `{"HF_TOKEN":"a","myApiKey":"b","ssl_keyfile_password":"c"}`, `{"HF_TOKEN":#,"myApiKey":#,"ssl_keyfile_password":#}`},
	{"a key that is not set", `{"api_key":null}`, `{"api_key":null}`},
	{"what is only named alike", `{"max_total_tokens":5,"tokenizer_path":"m","x_token":7}`, `{"max_total_tokens":5,"tokenizer_path":"m","x_token":7}`},
	{"a nested key", `{"states":[{"api_key":"a","n":1}]}`, `{"states":[{"api_key":#,"n":1}]}`},
	{"a store's settings", `{"backend_extra_config":{"a":"b"}}`, `{"backend_extra_config":#}`},
	{"a quoted key", `{"api_key":"hunter2","argv":["--api-key=hunter2","-v"]}`, `{"api_key":#,"argv":[#,"-v"]}`},
	{"one of a list of keys", `{"api_keys":["hunter2"],"note":"use hunter2"}`, `{"api_keys":#,"note":#}`},
	{"a short key is hidden only where it stands alone", `{"a":"en","api_key":"en","b":"tokens"}`, `{"a":#,"api_key":#,"b":"tokens"}`},
	{"the key that the worker was sent", `{"a":"x known-key","quota":{"known-key":1}}`, `{"a":#,"quota":{#:1}}`},
	{"an escaped key", `{"a":"known\u002dkey"}`, `{"a":#}`},
	{"URLs", `{"a":"redis://:pw@h","b":"https://h/m?sig=1","c":"tcp://*:5557"}`, `{"a":#,"b":#,"c":"tcp://*:5557"}`},
	{"Python's numbers", `{"a":NaN,"b":18446744073709551615,"c":1.50}`, `{"a":null,"b":18446744073709551615,"c":1.50}`},
	{"control characters", `{"a":"\u001b\n<b>"}`, `{"a":"\u001b\n<b>"}`},
}

func redact(reply object) string { return findSecrets(knownKey, reply).from(reply) }

func TestSecretsAreHidden(t *testing.T) {
	for _, test := range redactions {
		if got, want := redact(objectOf(test.reply)), strings.ReplaceAll(test.want, "#", `"<redacted>"`); got != want {
			t.Errorf("%s:\n got %s\nwant %s", test.name, got, want)
		}
	}
}

func TestOneRoutesSecretIsHiddenOnTheOther(t *testing.T) {
	info, err := describe(t, map[string]string{"/server_info": `{"api_key":"hunter2"}`, "/model_info": `{"note":"hunter2"}`}, http.StatusNotFound)
	if want := `{"note":"<redacted>"}`; err != nil || info.ModelInfo != want {
		t.Errorf("got %+v, %v; want %s", info, err, want)
	}
}

func FuzzRedact(f *testing.F) {
	for _, test := range redactions {
		f.Add(test.reply)
	}
	f.Fuzz(func(t *testing.T, text string) {
		reply := objectOf(text)
		if reply == nil {
			return
		}
		if got := redact(reply); !json.Valid([]byte(got)) || strings.Contains(got, knownKey) {
			t.Fatalf("%q became %q", text, got)
		}
	})
}

func objectOf(text string) object {
	parsed, _ := parseObject([]byte(text))
	return parsed
}

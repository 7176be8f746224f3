package prompt

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
)

const testTag Tag = "wp0123456789"

func tagged(body []byte, naming Naming) ([]byte, error) {
	edits, err := testTag.Edits(body, naming, func(int64) bool { return true })
	body = bytes.Clone(body)
	for _, edit := range slices.Backward(edits) {
		body = slices.Replace(body, edit.Start, edit.End, []byte(edit.Text)...)
	}
	return body, err
}

var taggedBodies = map[string]string{
	`{}`:                                `{"cache_salt":"T"}`,
	`  { "rid" : "a" , "x":1.0 }  `:     `  { "rid" : "Ta" , "x":1.0,"cache_salt":"T" }  `,
	`{"rid":["a",1],"cache_salt":[""]}`: `{"rid":["Ta",1],"cache_salt":["T"]}`,
	`{"cache_salt":null}`:               `{"cache_salt":null,"cache_salt":"T"}`,
	`{"cache\u005fsalt":"a\"","text":{"rid":"a"}}`:              `{"cache\u005fsalt":"Ta\"","text":{"rid":"a"}}`,
	`{"previous_response_id":"resp_1","cache_salt":"s"}`:        `{"previous_response_id":"resp_T1","cache_salt":"Ts"}`,
	`{"rid":"b","session_params":{"id":"s","rid":"a","n":"x"}}`: `{"rid":"Tb","session_params":{"id":"Ts","rid":"Ta","n":"x"},"cache_salt":"T"}`,
}

func TestEveryNameIsTaggedAndNothingElseChanges(t *testing.T) {
	for body, want := range taggedBodies {
		got, err := tagged([]byte(body), Naming{Salt: true})
		if short := strings.ReplaceAll(string(got), string(testTag), "T"); err != nil || short != want {
			t.Errorf("%s:\n got %s, %v\nwant %s", body, short, err, want)
		}
	}
}

func TestTaggingIsBounded(t *testing.T) {
	for _, body := range []string{
		`{"rid":null,"r\u0069d":"a"}`,
		`{"rid":[` + strings.Repeat(`"",`, maxTaggedNames) + `""]}`,
		`{"rid":"` + strings.Repeat("a", maxTaggedBytes) + `"}`,
		`{"session_params":{` + strings.Repeat(`"id":"",`, maxTaggedNames+1) + `"a":1}}`,
	} {
		if _, err := tagged([]byte(body), Naming{}); err == nil {
			t.Errorf("%.40s was taken", body)
		}
	}
}

// Another parser finds a tag on every name, and all else as it was.
func FuzzTag(f *testing.F) {
	for body := range taggedBodies {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		var before, after map[string]any
		edited, err := tagged(body, Naming{Salt: true, Response: true, Session: true})
		if json.Unmarshal(body, &before) != nil || err != nil {
			return
		}
		if err := json.Unmarshal(edited, &after); err != nil {
			t.Fatalf("%q became %q: %v", body, edited, err)
		}
		check := func(value any) {
			if name, ok := value.(string); ok && !strings.HasPrefix(strings.TrimPrefix(name, responsePrefix), string(testTag)) {
				t.Fatalf("%q has the bare name %q", edited, name)
			}
		}
		for _, key := range []string{"cache_salt", "request_id", "session_id"} {
			if after[key] == nil {
				t.Fatalf("%q has no %s", edited, key)
			}
		}
		for key, value := range after {
			if !isName(key, Naming{Salt: true}) {
				if !reflect.DeepEqual(value, before[key]) {
					t.Fatalf("%q has changed in %q", key, edited)
				}
				continue
			}
			list, _ := value.([]any)
			for _, element := range append(list, value) {
				members, _ := element.(map[string]any)
				check(element)
				check(members["id"])
				check(members["rid"])
			}
		}
	})
}

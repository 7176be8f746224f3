package discovery

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/warmpath/warmpath/internal/observe/record"
)

const fullManifest = `{
  "version": 1,
  "workers": [
    {"url": "https://a:30000", "model_id": "qwen", "api_key": "secret", "admin_api_key": "second", "labels": {"zone": "é"}},
    {"id": "p", "url": "b:30000", "worker_type": "prefill", "bootstrap_port": 8998, "kv_connector": "MooncakeConnector"},
    {"url": "[::1]:30000", "worker_type": "decode", "bootstrap_port": null}
  ]
}
`

func TestManifestAsPeopleSaveIt(t *testing.T) {
	want := []Worker{
		{URL: "https://a:30000", Model: "qwen", Key: "secret", AdminKey: "second", Labels: map[string]string{"zone": "é"}},
		{URL: "http://b:30000", Role: record.Prefill, BootstrapPort: 8998, Labels: map[string]string{"id": "p"}},
		{URL: "http://[::1]:30000", Role: record.Decode},
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(fullManifest)
	must(t, err)
	for name, text := range map[string]string{
		"clean":       fullManifest,
		"BOM":         "\ufeff" + fullManifest,
		"CRLF":        strings.ReplaceAll(fullManifest, "\n", "\r\n"),
		"UTF-16":      utf16,
		"blank lines": "\n\n" + strings.ReplaceAll(fullManifest, "\n", "\n\t\n"),
		"no version":  strings.Replace(fullManifest, `"version": 1,`, "", 1),
		"letter case": strings.NewReplacer("url", "URL", "workers", "Workers", "prefill", "Prefill").Replace(fullManifest),
		"padding":     strings.Replace(fullManifest, `"b:30000"`, `" b:30000 "`, 1),
	} {
		source := &fileSource{path: filepath.Join(t.TempDir(), "workers.json"), logger: new(recorder).logger()}
		write(t, source.path, text)
		if err := source.load(); err != nil || !slices.EqualFunc(source.workers, want, Worker.equal) {
			t.Errorf("%s: got %+v, %v", name, source.workers, err)
		}
	}
}

func second(worker string) string {
	return "{\"workers\": [\r\n{\"url\": \"a:1\", \"api_key\": \"secret\"},\r\n" + worker + "\r\n]}"
}

var badManifests = map[string]string{
	" \n": "1:1: the file is empty",
	"{\"workers\": [\n{\"api_key\": \"secret": "2:20: the JSON stops halfway",
	"workers:\n- url: a:1":                    "1:1: this is not JSON",
	"{\"workers\": []}\n{\"workers\": []}":    "2:1: text follows",
	`["a:1"]`:                                 "1:1: the file must be an object",
	`{}`:                                      `1:1: "workers" is missing`,
	`{"workers": null}`:                       `1:1: "workers" is missing`,
	`{"workers": {}}`:                         `1:13: "workers" is not a list`,
	`{"wokers": []}`:                          "1:12: this value's field is unknown; the fields here are version, workers",
	`{"pools": [], "version": 2}`:             `1:26: "version" must be 1`,

	second(`{"api_key": secret}`):                        "3:13: this is not JSON",
	second(`{"url": "b:1"},`):                            "this is not JSON",
	second(`"secret"`):                                   "3:1: a worker must be an object",
	second(`null`):                                       "3:1: a worker must be an object",
	second(`{"id": "b"}`):                                `3:1: this worker has no "url"`,
	second(`{"url": 30000}`):                             `3:9: "url" must be text`,
	second(`{"url": "HTTP://A:1/"}`):                     "3:1: this worker has the url of the one at 2:1",
	second(`{"url": "b:1", "URL": "c:1"}`):               "3:23: this value's field is given twice",
	second(`{"url": "b:1", "secret": "api_key"}`):        "3:26: this value's field is unknown",
	second(`{"url": "b:1", "worker_type": "secret"}`):    `3:31: "worker_type" must be regular, prefill or decode`,
	second(`{"url": "b:1", "bootstrap_port": 8998}`):     "3:34: only a prefill worker",
	second(`{"url": "b:1", "bootstrap_port": 65536}`):    `3:34: "bootstrap_port" must be a number`,
	second(`{"url": "b:1", "bootstrap_port": "secret"}`): `3:34: "bootstrap_port" must be a number`,
	second(`{"url": "b:1", "admin_api_key": ""}`):        "3:33: a key is empty",
	second(`{"url": "b:1", "api_key": "secret\n"}`):      "3:27: a key is empty, has a control character",
	second(`{"url": "b:1", "labels": {"secret": 1}}`):    `3:26: "labels" must be an object`,
}

func TestBadManifestIsExplainedWithoutQuotingIt(t *testing.T) {
	for text, want := range badManifests {
		if _, err := parseManifest([]byte(text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestNoPartOfAManifestIsAShorterOne(t *testing.T) {
	for length := range len(strings.TrimSpace(fullManifest)) {
		if got, err := parseManifest([]byte(fullManifest[:length])); err == nil {
			t.Fatalf("the first %d bytes gave %v", length, got)
		}
	}
}

func FuzzManifest(f *testing.F) {
	f.Add(fullManifest)
	for text := range badManifests {
		f.Add(text)
	}
	located := regexp.MustCompile(`^\d+:\d+: [ -~]+$`)
	f.Fuzz(func(t *testing.T, text string) {
		got, err := parseManifest([]byte(text))
		if err != nil {
			if !located.MatchString(err.Error()) || strings.Contains(err.Error(), "secret") {
				t.Fatalf("the error is %q", err)
			}
			return
		}
		// What was read reads the same when it is written out again.
		entries := []map[string]any{}
		for _, w := range got.workers {
			entry := map[string]any{"url": w.URL, "worker_type": w.Role.String(), "model_id": w.Model, "labels": w.Labels}
			if w.BootstrapPort != 0 {
				entry["bootstrap_port"] = w.BootstrapPort
			}
			if w.Key != "" {
				entry["api_key"] = w.Key
			}
			if w.AdminKey != "" {
				entry["admin_api_key"] = w.AdminKey
			}
			entries = append(entries, entry)
		}
		written, err := json.Marshal(map[string]any{"workers": entries})
		must(t, err)
		if again, err := parseManifest(written); err != nil || !slices.EqualFunc(got.workers, again.workers, Worker.equal) {
			t.Fatalf("%+v became %+v, %v", got.workers, again.workers, err)
		}
	})
}

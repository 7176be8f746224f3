package config

import (
	"errors"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/warmpath/warmpath/internal/cli/flags"
)

// parseSources writes the file as c.yaml, and moves the test to its folder.
func parseSources(t *testing.T, args string, variables []string, file string) (*Config, error) {
	inFolderWith(t, map[string]string{"c.yaml": file})
	return Parse(strings.Fields("--host 127.0.0.1 "+args), append([]string{"WARMPATH_CONFIG=c.yaml"}, variables...), io.Discard)
}

func mustParseSources(t *testing.T, args string, variables []string, file string) *Config {
	t.Helper()
	c, err := parseSources(t, args, variables, file)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

const (
	sampleFlags = `http://b --policy random --dp-aware --request-timeout-secs 1.5 --prefill http://p 9000 --decode http://d
		--service-discovery --selector app=sglang canary=true --api-key 0123 --tenant-api-key a:1e5 b:k2 --model-alias x=org/m`
	sampleFile = `version: 1
worker-urls:
  - http://w
  - http://b
policy: random # a comment
dp-aware: true

request-timeout-secs: 1.5
prefill: [http://p 9000]
decode: http://d
service-discovery: true
selector: {app: sglang, canary: true}
api-key: 0123
tenant-api-key:
  a: 1e5
  b: k2
model-alias:
  - x: org/m
`
)

func TestEverySourceGivesTheSameSettings(t *testing.T) {
	want := mustParse(t, sampleFlags).Router
	inUTF16 := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(sampleFile)) {
		inUTF16 = append(inUTF16, byte(unit), byte(unit>>8))
	}
	for name, file := range map[string]string{
		"clean":            sampleFile,
		"saved on Windows": "\ufeff" + strings.ReplaceAll(sampleFile, "\n", "\r\n"),
		"UTF-16":           string(inUTF16),
		"with markers":     "---\n" + sampleFile + "---\n",
		"other spellings": strings.NewReplacer("version: 1\n", "", "worker-urls", "Worker_URLs", "aware: true", "aware: Yes",
			"0123", "|\n  0123", "{app: sglang, canary: true}", "app=sglang canary=true", "decode:", "cors-allowed-origins:\ndecode:").Replace(sampleFile),
		"with an alias": strings.NewReplacer("aware: true", "aware: &on true", "discovery: true", "discovery: *on").Replace(sampleFile),
	} {
		if got := mustParseSources(t, "", nil, file).Router; !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\n got %+v\nwant %+v", name, got, want)
		}
	}
	got := mustParseSources(t, "", []string{
		"WARMPATH_WORKER_URLS=http://w http://b", "WARMPATH_POLICY=random", "WARMPATH_DP_AWARE=1", "WARMPATH_REQUEST_TIMEOUT_SECS=1.5",
		"WARMPATH_PREFILL=http://p 9000", "WARMPATH_DECODE=http://d", "WARMPATH_SERVICE_DISCOVERY=TRUE", "WARMPATH_SELECTOR=app=sglang canary=true",
		"WARMPATH_API_KEY=0123\n", "WARMPATH_TENANT_API_KEY=a:1e5\r\n\r\nb:k2\r\n", "WARMPATH_MODEL_ALIAS=x=org/m", "WARMPATH_PORT=",
	}, "{}").Router
	if !reflect.DeepEqual(got, want) {
		t.Errorf("variables:\n got %+v\nwant %+v", got, want)
	}
}

func TestAFlagBeatsAVariableWhichBeatsTheFile(t *testing.T) {
	c := mustParseSources(t, "--port 1 --dp-aware=false", []string{"WARMPATH_PORT=2", "WARMPATH_WORKER_URLS=http://variable"},
		"port: 3\nworker-urls: [http://file]\npolicy: random\ndp-aware: true")
	if o := c.Router; c.API.Port != 1 || !slices.Equal(o.WorkerURLs, []string{"http://variable"}) || o.Policy != "random" || o.RouteToRanks {
		t.Errorf("got port %d and %+v", c.API.Port, o)
	}
	want := []string{
		"WARMPATH_PORT is overridden by --port", "c.yaml:1: port is overridden by --port",
		"c.yaml:2: worker-urls is overridden by WARMPATH_WORKER_URLS", "c.yaml:4: dp-aware is overridden by --dp-aware",
	}
	if !slices.Equal(c.Notes, want) {
		t.Errorf("the notes are %q", c.Notes)
	}
}

func TestVariablesOfKubernetesServicesAreSkipped(t *testing.T) {
	variables := []string{"WARMPATH_SERVICE_DISCOVERY=true", "WARMPATH_SERVICE_DISCOVERY_PORT=8000", "WARMPATH_SELECTOR=a=b"}
	for _, service := range []string{"WARMPATH", "WARMPATH_PROMETHEUS", "WARMPATH_REDIS", "WARMPATH_HEALTH_CHECK"} {
		for _, link := range []string{
			"_SERVICE_HOST=10.0.0.1", "_SERVICE_PORT=80", "_SERVICE_PORT_HTTP_METRICS=81", "_PORT=tcp://10.0.0.1:80",
			"_PORT_80_TCP=tcp://10.0.0.1:80", "_PORT_80_TCP_PROTO=tcp", "_PORT_80_TCP_PORT=80", "_PORT_53_UDP_ADDR=10.0.0.1",
		} {
			variables = append(variables, service+link)
		}
	}
	c := mustParseSources(t, "", variables, "port: 8080")
	if c.API.Port != 8080 || c.Metrics.Port != 29000 || c.Router.Discovery.Kubernetes.Port != 8000 || len(c.Warnings)+len(c.Notes) > 0 {
		t.Errorf("got %+v", c)
	}
}

func TestWarningsNameTheirSource(t *testing.T) {
	c := mustParseSources(t, "", []string{"WARMPATH_APIKEY=secret", "WARMPATH_QUEUE_SIZE=1", "WARMPATH_URL=http://a"}, "\ncache-threshold: 0.5")
	want := []string{
		"WARMPATH_APIKEY has no effect because it names no flag; did you mean WARMPATH_API_KEY?",
		"c.yaml:2: cache-threshold has no effect under the policy cache_aware; add --policy cache_threshold to use it",
		"WARMPATH_QUEUE_SIZE has no effect without a cap; add --max-concurrent-requests",
	}
	if !slices.Equal(c.Warnings, want) {
		t.Errorf("the warnings are %q", c.Warnings)
	}
}

func TestMistakesInVariablesNameThem(t *testing.T) {
	for variable, want := range map[string]string{
		"WARMPATH_PORT=80a":              `WARMPATH_PORT: "80a" is not a whole number`,
		"WARMPATH_DP_AWARE=maybe":        `WARMPATH_DP_AWARE: "maybe" is neither true nor false`,
		"WARMPATH_API_KEY=":              "WARMPATH_API_KEY is empty",
		"WARMPATH_ADMIN_API_KEY=\n":      "WARMPATH_ADMIN_API_KEY is empty",
		"WARMPATH_JWT_ISSUER=secret":     "WARMPATH_JWT_ISSUER: not supported because",
		"WARMPATH_JWT_ROLE_CLAIM=secret": "WARMPATH_JWT_ROLE_CLAIM: not supported because",
		"WARMPATH_CA_CERT_PATHS=absent":  `WARMPATH_CA_CERT_PATHS: "absent": no such file`,
	} {
		_, err := parseSources(t, "", []string{variable}, "{}")
		if !errors.Is(err, flags.ErrUsage) || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s:\n got %v\nwant %s", variable, err, want)
		}
	}
}

var mistakesInFiles = map[string]string{
	"":                                  `c.yaml has no settings; write at least "version: 1"`,
	"# port: 1\n---\n":                  "c.yaml has no settings",
	"- port":                            "c.yaml:1: not a mapping",
	"api-key=secret":                    "c.yaml:1: not a mapping",
	"port: 1\n---\nport: 2":             "c.yaml:3: a second document starts",
	"port: 1\n\tpolicy: random":         "c.yaml:2: not valid YAML",
	"port: 1\napi-key: \"secret":        "c.yaml:2: not valid YAML",
	"novelty: 1\nversion: 2":            "c.yaml:2: version: this release reads only version 1",
	"\nworker-url: http://w":            `c.yaml:2: unknown key "worker-url"; did you mean worker-urls?`,
	"--policy: random":                  `c.yaml:1: unknown key "--policy"; did you mean policy?`,
	"eviction-interval: 1":              `c.yaml:1: unknown key "eviction-interval"; did you mean eviction-interval-secs?`,
	"zebra: 1":                          `c.yaml:1: unknown key "zebra"; the keys are the flags`,
	"port: 1\n\nPORT: 2":                "c.yaml:3: port is also set on line 1",
	"config: other.yaml":                "c.yaml:1: config cannot be set in the file",
	"\nport: 65536":                     "c.yaml:2: port: 65536 is out of range",
	"port: [1]":                         "c.yaml:1: port takes one value",
	"port:":                             "c.yaml:1: port has no value",
	"port: 29000":                       "c.yaml:1: port and --prometheus-port are both 29000",
	"worker-urls:\n- http://a\n- b:1":   `c.yaml:3: worker-urls: "b:1" has no scheme`,
	"worker-urls:\n- url: http://a":     "c.yaml:2: worker-urls takes a list of plain values",
	"worker-urls: &a [*a]":              "c.yaml:1: worker-urls takes a list of plain values",
	"\nca-cert-paths: absent":           `c.yaml:2: ca-cert-paths: "absent": no such file`,
	"jwt_issuer: secret":                "c.yaml:1: jwt-issuer: not supported because",
	"enable-mesh: true":                 "c.yaml:1: enable-mesh: not supported because",
	"api-key: #secret":                  "c.yaml:1: api-key has no value",
	"api-key: &secret":                  "c.yaml:1: api-key has no value",
	"api-key: !secret name":             "c.yaml:1: api-key has a YAML tag",
	"api-key: *secret":                  "c.yaml: not valid YAML: a value starts with *",
	"api-key: ''":                       "c.yaml:1: api-key is empty",
	"api-key: ${secret}":                "c.yaml:1: api-key: the key is a variable that nothing expanded",
	"{api-key:secret}":                  "c.yaml:1: api-key needs a colon and a space",
	"admin-api-key:":                    "c.yaml:1: admin-api-key has no value",
	"tenant-api-key:\n  a: k\n  secret": "c.yaml:3: not valid YAML",
	"tenant-api-key: {a:secret: k}":     `c.yaml:1: tenant-api-key has a name with ":" in it`,
}

func TestMistakesInTheFileNameTheLine(t *testing.T) {
	for file, want := range mistakesInFiles {
		_, err := parseSources(t, "", nil, file)
		if !errors.Is(err, flags.ErrUsage) || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q:\n got %v\nwant %s", file, err, want)
		}
	}
}

func TestTheFileHasABound(t *testing.T) {
	inFolderWith(t, map[string]string{"c.yaml": ""})
	if err := os.Truncate("c.yaml", 16<<20+1); err != nil {
		t.Fatal(err)
	}
	if _, err := parse("--config c.yaml"); err == nil || !strings.Contains(err.Error(), "over 16 MiB") {
		t.Errorf("got %v", err)
	}
}

func TestNeedsRestartNamesWhatCannotReload(t *testing.T) {
	started := mustParseSources(t, "", nil, "worker-urls: http://a\nservice-discovery: true\nselector: a=b\nport: 30000\nqueue-size: 5")
	next := mustParseSources(t, "", nil, `
worker-urls: http://b
policy: random
api-key: k
log-level: debug
max-tree-size: 1
request-timeout-secs: 1800.0
service-discovery: yes
selector: a=c
dp-aware: true`)
	if got, want := started.NeedsRestart(next), []string{"dp-aware", "selector", "queue-size"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// FuzzFile stops before the step that would open the files that the input names.
func FuzzFile(f *testing.F) {
	f.Add(sampleFile)
	for file := range mistakesInFiles {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file string) {
		err := newSettings().flags.ReadYAML("c.yaml", []byte(file), fileFlag)
		if err != nil && (!errors.Is(err, flags.ErrUsage) || !strings.HasPrefix(err.Error(), "c.yaml") || strings.ContainsAny(err.Error(), "\r\n")) {
			t.Fatalf("not a one-line usage error that names the file: %q", err)
		}
	})
}

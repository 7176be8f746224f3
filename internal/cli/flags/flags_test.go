package flags_test

import (
	"errors"
	"io"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warmpath/warmpath/internal/cli/flags"
)

type settings struct {
	Host, Policy     string
	Port, Cap        int
	Size             int64
	Ratio            float64
	Debug            bool
	Timeout, Backoff time.Duration
	URLs             []string
	Buckets          []float64
}

func defaults() settings {
	return settings{Host: "0.0.0.0", Policy: "cache_aware", Port: 30000, Ratio: 0.3, Timeout: time.Minute, Buckets: []float64{1, 2.5}}
}

func declare(v *settings) *flags.Set {
	fs := flags.New("prog", "Does a job.\n\n  prog  --port 1")
	fs.Group("Listen")
	fs.String(&v.Host, "host", "Address").Placeholder("HOST").Check(func(host string) error {
		if host == "nowhere" {
			return errors.New("no such place; give another")
		}
		return nil
	})
	fs.Int(&v.Port, "port", "Port").Range(0, 65535)
	fs.Int(&v.Cap, "port-cap", "Cap")
	fs.Int64(&v.Size, "max-payload-size", "Size").Positive().DefaultText("")
	fs.Group("Routing")
	fs.String(&v.Policy, "policy", "Policy").OneOf("cache_aware", "random")
	fs.Float(&v.Ratio, "cache-threshold", "Ratio").Range(0, 1)
	fs.Bool(&v.Debug, "debug-headers", "Add headers that name the worker, the prompt's length and the predicted match")
	fs.Seconds(&v.Timeout, "health-check-timeout-with-a-long-name-secs", "Timeout")
	fs.Milliseconds(&v.Backoff, "backoff-ms", "Backoff")
	fs.Strings(&v.URLs, "worker-urls", "Workers").Placeholder("URL")
	fs.Floats(&v.Buckets, "buckets", "Buckets").Positive()
	return fs
}

func TestParse(t *testing.T) {
	tests := []struct {
		name, args string
		want       func(*settings)
	}{
		{"nothing keeps the defaults", "", func(*settings) {}},
		{"a value follows its flag", "--port 1", func(v *settings) { v.Port = 1 }},
		{"only the first = splits", "--host=a=b", func(v *settings) { v.Host = "a=b" }},
		{"= allows an empty value", "--host=", func(v *settings) { v.Host = "" }},
		{"= allows a value like a flag", "--host=--help", func(v *settings) { v.Host = "--help" }},
		{"a lone dash is a value", "--host -", func(v *settings) { v.Host = "-" }},
		{"the last scalar wins", "--port 1 --port 2", func(v *settings) { v.Port = 2 }},
		{"zero is kept", "--cache-threshold 0 --port 0", func(v *settings) { v.Ratio, v.Port = 0, 0 }},
		{"a negative number is a value", "--port-cap -1", func(v *settings) { v.Cap = -1 }},
		{"a leading zero is not octal", "--port 010", func(v *settings) { v.Port = 10 }},
		{"a unique abbreviation works", "--work a --cache=1", func(v *settings) { v.URLs, v.Ratio = []string{"a"}, 1 }},
		{"a switch needs no value", "--debug-headers --port 1", func(v *settings) { v.Debug, v.Port = true, 1 }},
		{"a switch can be turned off", "--debug-headers --debug-headers=false", func(*settings) {}},
		{"durations take fractions", "--health 0.25 --backoff-ms 1.5", func(v *settings) {
			v.Timeout, v.Backoff = 250*time.Millisecond, 1500*time.Microsecond
		}},
		{"a tiny duration is not zero", "--health 1e-30", func(v *settings) { v.Timeout = 1 }},
		{"every value of a list applies", "--worker-urls a b --port 1 --worker-urls=c d", func(v *settings) {
			v.URLs, v.Port = []string{"a", "b", "c", "d"}, 1
		}},
		{"a list may be empty", "--worker-urls --port 1", func(v *settings) { v.Port = 1 }},
		{"a list replaces its default", "--buckets .5 --buckets 3", func(v *settings) { v.Buckets = []float64{0.5, 3} }},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			got, want := defaults(), defaults()
			test.want(&want)
			if err := declare(&got).Parse(strings.Fields(test.args), io.Discard); err != nil {
				t.Fatal(err)
			}
			if !reflect.DeepEqual(got, want) {
				t.Errorf("got %+v, want %+v", got, want)
			}
		})
	}
}

// Arguments are separated by commas.
var mistakes = map[string]string{
	"--prot,1":                     "unknown flag --prot; did you mean --port?",
	"--worker_urls,a":              "unknown flag --worker_urls; did you mean --worker-urls?",
	"--PORT=1":                     "unknown flag --PORT; did you mean --port?",
	"-port,1":                      "unknown flag -port; did you mean --port?",
	"--urls,a":                     "unknown flag --urls; did you mean --worker-urls?",
	"--router-policy,random":       "unknown flag --router-policy; did you mean --policy?",
	"--hlep":                       "unknown flag --hlep; did you mean --help?",
	"--zebra":                      "unknown flag --zebra; 'prog --help' lists the flags",
	"--":                           "unknown flag --; 'prog --help' lists the flags",
	"--x\ny":                       `unknown flag "--x\ny"; 'prog --help' lists the flags`,
	"--port 1":                     "--port and its value are one argument; pass them as two, or join them with =",
	"—port,1":                      `"—port" starts with a typographic dash; write --port`,
	"--po,1":                       "--po is ambiguous; write one of --port, --port-cap, --policy",
	"--port":                       "--port needs a value; write --port N",
	"--host,--port,1":              "--host needs a value; write --host HOST",
	"stray":                        `unexpected argument "stray"; every value follows a flag, and 'prog --help' lists them`,
	"--port,1,2":                   `--port takes one value, but "2" follows it too; remove that, or quote a value that has spaces`,
	"--debug-headers,true":         `--debug-headers takes no value, but "true" follows it; remove that, or write --debug-headers=false to turn it off`,
	"--debug-headers=maybe":        `--debug-headers: "maybe" is neither true nor false; give one of the two`,
	"--port,65536":                 "--port: 65536 is out of range; give a whole number from 0 to 65535",
	"--port,1.5":                   `--port: "1.5" is not a whole number; give one in digits from 0 to 65535`,
	"--max-p,0":                    "--max-payload-size: 0 is out of range; give a whole number above 0",
	"--max-p,99999999999999999999": `--max-payload-size: "99999999999999999999" has too many digits; give a whole number above 0`,
	"--cache-threshold,NaN":        `--cache-threshold: "NaN" is not a finite number; give a number from 0 to 1`,
	"--cache-threshold,-inf":       `--cache-threshold: "-inf" is not a finite number; give a number from 0 to 1`,
	"--backoff-ms,-1":              `--backoff-ms: "-1" is out of range; give a number of milliseconds from 0 to 315360000000`,
	"--backoff-ms,1e30":            `--backoff-ms: "1e30" is out of range; give a number of milliseconds from 0 to 315360000000`,
	"--backoff-ms,5s":              `--backoff-ms: "5s" is not a finite number; give a number of milliseconds from 0 to 315360000000`,
	"--buckets,1,-2":               `--buckets: "-2" is out of range; give a number above 0`,
	"--policy,cache-aware":         `--policy: "cache-aware" is not a choice; did you mean cache_aware? The choices are cache_aware, random`,
	"--policy,best":                `--policy: "best" is not a choice; give one of cache_aware, random`,
	"--host,nowhere":               "--host: no such place; give another",
}

func TestMistakesNameTheFlagAndTheFix(t *testing.T) {
	for args, want := range mistakes {
		v := defaults()
		err := declare(&v).Parse(strings.Split(args, ","), io.Discard)
		if !errors.Is(err, flags.ErrUsage) || err.Error() != want {
			t.Errorf("%q:\n got %v\nwant %s", args, err, want)
		}
	}
}

func TestGivenTellsAnExplicitDefault(t *testing.T) {
	v := defaults()
	fs := declare(&v)
	if err := fs.Parse([]string{"--port", "30000"}, io.Discard); err != nil {
		t.Fatal(err)
	}
	if !fs.Given("port") || fs.Given("host") {
		t.Errorf("Given(port) = %v, Given(host) = %v", fs.Given("port"), fs.Given("host"))
	}
}

func TestHelp(t *testing.T) {
	const want = `Usage: prog [flags]

Does a job.

  prog  --port 1

Listen:
  --host HOST                           Address (default 0.0.0.0)
  --port N                              Port (default 30000)
  --port-cap N                          Cap (default 0)
  --max-payload-size N                  Size

Routing:
  --policy TEXT                         Policy: cache_aware, random (default cache_aware)
  --cache-threshold X                   Ratio (default 0.3)
  --debug-headers                       Add headers that name the worker, the prompt's length and
                                        the predicted match
  --health-check-timeout-with-a-long-name-secs SECS
                                        Timeout (default 60)
  --backoff-ms MS                       Backoff (default 0)
  --worker-urls URL ...                 Workers
  --buckets X ...                       Buckets (default 1 2.5)
`
	for _, args := range []string{"--help", "-h", "--hel", "--port 1 --zebra --help"} {
		var out strings.Builder
		v := defaults()
		if err := declare(&v).Parse(strings.Fields(args), &out); !errors.Is(err, flags.ErrHelp) {
			t.Errorf("%s: error %v, want ErrHelp", args, err)
		}
		if out.String() != want {
			t.Errorf("%s printed:\n%s", args, out.String())
		}
	}
}

func TestEverySpellingGivesTheSameValues(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := defaults()
		var args []string
		spell := func(name string, shortest int, values ...string) {
			flag := "--" + name[:rapid.IntRange(shortest, len(name)).Draw(t, "length")]
			if rapid.Bool().Draw(t, "inline") {
				flag, values = flag+"="+values[0], values[1:]
			}
			args = append(append(args, flag), values...)
		}
		for range rapid.IntRange(0, 6).Draw(t, "flags") {
			switch rapid.IntRange(0, 2).Draw(t, "kind") {
			case 0:
				want.Cap = rapid.Int().Draw(t, "cap")
				spell("port-cap", len("port-"), strconv.Itoa(want.Cap))
			case 1:
				want.Ratio = rapid.Float64Range(0, 1).Draw(t, "ratio")
				spell("cache-threshold", 1, strconv.FormatFloat(want.Ratio, 'g', -1, 64))
			default:
				urls := rapid.SliceOfN(rapid.StringMatching(`[a-z=: ][a-z=: -]*`), 1, 3).Draw(t, "urls")
				want.URLs = append(want.URLs, urls...)
				spell("worker-urls", 1, urls...)
			}
		}
		got := defaults()
		if err := declare(&got).Parse(args, io.Discard); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%q: got %+v, %v; want %+v", args, got, err, want)
		}
	})
}

func FuzzParse(f *testing.F) {
	for args := range mistakes {
		f.Add(args)
	}
	f.Add("--worker-urls,a,b,--port=1,--health,2,--buckets,1,2,--debug")
	f.Fuzz(func(t *testing.T, args string) {
		v := defaults()
		err := declare(&v).Parse(strings.Split(args, ","), io.Discard)
		if err != nil && !errors.Is(err, flags.ErrHelp) {
			if text := err.Error(); !errors.Is(err, flags.ErrUsage) || strings.ContainsAny(text, "\r\n\x1b") || len(text) > 1000 {
				t.Fatalf("not a short one-line usage error: %q", text)
			}
		}
		inRange := v.Port >= 0 && v.Port <= 65535 && v.Ratio >= 0 && v.Ratio <= 1 && v.Timeout >= 0 && v.Backoff >= 0 && v.Size >= 0
		badBucket := slices.ContainsFunc(v.Buckets, func(x float64) bool { return !(x > 0) || math.IsInf(x, 0) })
		if !inRange || badBucket || v.Policy != "cache_aware" && v.Policy != "random" {
			t.Fatalf("a refused value was stored: %+v", v)
		}
	})
}

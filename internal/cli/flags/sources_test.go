package flags_test

import (
	"fmt"
	"io"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestTheFirstSourceToSetAFlagWins(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var args, variables []string
		file := "version: 1\n"
		want, losers := defaults(), 0
		// Sources are drawn from the weakest to the strongest, so the last one drawn stands.
		spell := func(name string, values []string, source int) {
			switch source {
			case 0:
				file += fmt.Sprintf("%s: %q\n", name, strings.Join(values, "\n"))
			case 1:
				variables = append(variables, "P_"+strings.ToUpper(strings.ReplaceAll(name, "-", "_"))+"="+strings.Join(values, "\n"))
			default:
				args = append(append(args, "--"+name), values...)
			}
		}
		for _, name := range []string{"port-cap", "worker-urls"} {
			given := 0
			for source := range 3 {
				switch {
				case !rapid.Bool().Draw(t, "given"):
					continue
				case name == "port-cap":
					want.Cap = rapid.Int().Draw(t, "cap")
					spell(name, []string{fmt.Sprint(want.Cap)}, source)
				default:
					want.URLs = rapid.SliceOfN(rapid.StringMatching(`[a-z#*=:]+( [a-z]+)?`), 1, 3).Draw(t, "urls")
					spell(name, want.URLs, source)
				}
				given++
			}
			losers += max(0, given-1)
		}

		got := defaults()
		fs := declare(&got)
		if err := fs.Parse(args, io.Discard); err != nil {
			t.Fatal(err)
		}
		if warnings, err := fs.ReadVariables("P_", variables); err != nil || len(warnings) > 0 {
			t.Fatal(warnings, err)
		}
		if err := fs.ReadYAML("f", []byte(file)); err != nil {
			t.Fatal(err)
		}
		if !reflect.DeepEqual(got, want) || len(fs.Overridden()) != losers {
			t.Fatalf("got %+v with %q overridden; want %+v with %d", got, fs.Overridden(), want, losers)
		}
	})
}

package pyjson

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestScalarsAndKeysAreTheStartOfTheirText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.String().Draw(t, "head") + strings.Repeat(rapid.String().Draw(t, "unit"), rapid.IntRange(0, ShortBytes).Draw(t, "times"))
		quoted, _ := json.Marshal(text)
		want := text[:min(len(text), ShortBytes)]
		if got := Scalar(string(quoted)); got.Kind != String || got.Text != want {
			t.Fatalf("Scalar = %q, want %q", got.Text, want)
		}
		member, keys := string(quoted)+":1", 0
		err := Members("{"+member+","+member+","+member+"}", func(key string, _ Span) {
			if key == want {
				keys++
			}
		})
		if err != nil || keys != 3 {
			t.Fatalf("Members found %d of 3 keys, with the error %v", keys, err)
		}
	})
}

func TestParserStaysInItsRoom(t *testing.T) {
	for text, want := range map[string]error{
		`["` + strings.Repeat("a", 100_000) + `"]`: nil,
		`"` + strings.Repeat(`a\n`, 100_000) + `"`: ErrNoRoom,
		`[` + strings.Repeat("1,", 1000) + `1]`:    ErrNoRoom,
	} {
		p := Parser{Room: new(10_000)}
		if _, err := p.Parse(text); !errors.Is(err, want) || *p.Room < 0 {
			t.Errorf("%.10s: error %v with %d bytes left, want %v", text, err, *p.Room, want)
		}
	}
}

package pyjson

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

// plain converts a value to what encoding/json decodes.
func plain(v Value) any {
	switch v.Kind {
	case True, False:
		return v.Kind == True
	case Number:
		return json.Number(v.Text)
	case String:
		return v.Text
	case Array:
		items := []any{}
		for _, item := range v.Items {
			items = append(items, plain(item))
		}
		return items
	case Object:
		members := map[string]any{}
		for _, member := range v.Items {
			members[member.Key] = plain(member)
		}
		return members
	}
	return nil
}

func TestRepeatedKeyKeepsItsFirstPlaceAndLastValue(t *testing.T) {
	for _, width := range []int{0, 40} {
		text := `{"z":1,"a":2,`
		for i := range width {
			text += fmt.Sprintf(`"k%d":0,`, i)
		}
		v, err := new(Parser).Parse(text + `"\u007a":3}`)
		if err != nil || len(v.Items) != width+2 || v.Items[0].Key != "z" || v.Items[0].Text != "3" || v.Items[1].Key != "a" {
			t.Errorf("with %d more keys: got %v, %v", width, v, err)
		}
	}
}

func TestParseSaysWhereJSONEnds(t *testing.T) {
	tests := map[string]string{
		``:               "byte 0: want a value",
		`[1,]`:           "byte 3: want a value",
		`[01]`:           "byte 2: want ',' or ']'",
		`[1.]`:           "byte 1: want a value",
		`NaN`:            "byte 0: want a value",
		`{a:1}`:          "byte 1: want a key",
		`{"a" 1}`:        "byte 5: want ':'",
		`"open`:          "want a closing quote",
		`"open\"`:        "want a closing quote",
		`"\x41"`:         "byte 1: want a valid escape",
		`"\ud800"`:       "byte 1: want a valid escape",
		`"\ud800\u0041"`: "byte 1: want a valid escape",
		`{} {}`:          "byte 3: want nothing after",
	}
	for text, want := range tests {
		if _, err := new(Parser).Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%s) = %v, want %q", text, err, want)
		}
	}
}

func TestParseIsBoundedAndMembersIsNot(t *testing.T) {
	deep := strings.Repeat("[", 100_000) + strings.Repeat("]", 100_000)
	wide := "[" + strings.Repeat("0,", MaxValues) + "0]"
	for _, text := range []string{deep, wide} {
		var p Parser
		if _, err := p.Parse(text); !errors.Is(err, ErrTooComplex) {
			t.Errorf("Parse = %v, want ErrTooComplex", err)
		}
		if v, err := p.Parse(`"name"`); v.Str() != "name" {
			t.Errorf("a scalar after the bound: %v, %v", v, err)
		}
		p.Reset()
		if cap(p.open) > keptValues || cap(p.closed) > keptValues {
			t.Errorf("Reset kept room for %d and %d values", cap(p.open), cap(p.closed))
		}

		var keys []string
		err := Members(`{"a":`+text+`,"b":"]"}`, func(key string, _ Span) { keys = append(keys, key) })
		if err != nil || !slices.Equal(keys, []string{"a", "b"}) {
			t.Errorf("Members saw %v, %v", keys, err)
		}
	}
}

func TestStringsSurviveTheGrowthOfTheBuffer(t *testing.T) {
	var p Parser
	rapid.Check(t, func(t *rapid.T) {
		p.Reset()
		want := rapid.SliceOf(rapid.StringOfN(rapid.RuneFrom([]rune("abc \"\\\n<é😀\x01")), 0, 400, -1)).Draw(t, "strings")
		text, _ := json.Marshal(want)
		v, err := p.Parse(string(text))
		if err != nil || !slices.EqualFunc(v.Elements(), want, func(v Value, s string) bool { return v.Text == s }) {
			t.Fatalf("Parse(%s) = %v, %v", text, v, err)
		}
	})
}

func FuzzParseAgreesWithTheStandardLibrary(f *testing.F) {
	for _, seed := range []string{
		`{"a":[1,-0.5e+3,true,false,null],"a":{"":"\"\\\/\b\f\n\r\t"}}`, ` [ "\u00e9\uD83D\ude00 and more text" , [ ] , { } ] `, `"\\"`, `{"a":[}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		v, err := new(Parser).Parse(text)
		spans := map[string]Span{}
		membersErr := Members(text, func(key string, value Span) { spans[key] = value })
		if !json.Valid([]byte(text)) {
			if err == nil && !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' }) {
				t.Fatalf("Parse took invalid JSON as %v", v)
			}
			return
		}
		mayHaveLoneSurrogate := strings.Contains(strings.ToLower(text), `\ud`)
		if !utf8.ValidString(text) || errors.Is(err, ErrTooComplex) || err != nil && mayHaveLoneSurrogate {
			return
		}

		var want any
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		if decoder.Decode(&want) != nil || err != nil || !reflect.DeepEqual(plain(v), want) {
			t.Fatalf("Parse = %v, %v; want %v", plain(v), err, want)
		}
		if (membersErr == nil) != (v.Kind == Object) {
			t.Fatalf("Members = %v on a value of kind %d", membersErr, v.Kind)
		}
		for key, span := range spans {
			if member, err := new(Parser).Parse(text[span.Start:span.End]); err != nil || !member.Equal(v.Get(key)) {
				t.Fatalf("the span of %q holds %v, %v", key, member, err)
			}
		}
	})
}

func FuzzIDsAgreeWithTheStandardLibrary(f *testing.F) {
	for _, seed := range []string{`[]`, ` [0, 7 ,4294967295]`, `[4294967296]`, `[99999999999999999999999]`, `[01]`, `[1.0]`, `[1E2]`, `[-1]`, `[1,]`, `[1 2]`, `["1"]`, `[1`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var want []uint32
		wantErr := json.Unmarshal([]byte(text), &want)
		got, err := AppendUint32s(nil, text)
		if !strings.Contains(text, "null") && ((err == nil) != (wantErr == nil) || err == nil && !slices.Equal(got, want)) {
			t.Fatalf("got %v, %v; want %v, %v", got, err, want, wantErr)
		}
	})
}

func TestSkipPrintableStopsAtEachByteThatNeedsALook(t *testing.T) {
	for b := range 256 {
		for place := range 2 * wordBytes {
			text, want := []byte(strings.Repeat(" ~", wordBytes)), 2*wordBytes
			if text[place] = byte(b); b < ' ' || b > '~' || b == '"' || b == '\\' {
				want = place
			}
			if got := SkipPrintable(string(text), 0); got != want {
				t.Fatalf("byte %#x at %d: stopped at %d, want %d", b, place, got, want)
			}
		}
	}
}

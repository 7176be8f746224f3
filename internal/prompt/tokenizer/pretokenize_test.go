package tokenizer

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/dlclark/regexp2/v2"
	"pgregory.net/rapid"
)

// recorder is a last step that keeps its pieces.
type recorder []string

func (r *recorder) run(_ *encoding, piece []byte, _ bool) { *r = append(*r, string(piece)) }

func parseComponent(t *testing.T, source string) *component {
	t.Helper()
	c := new(component)
	if err := json.Unmarshal([]byte(source), c); err != nil {
		t.Fatal(err)
	}
	return c
}

func TestSplitters(t *testing.T) {
	const dashes = `"type": "Split", "pattern": {"String": "-"}, "behavior": `
	tests := []struct{ splitter, text, want string }{
		{dashes + `"Removed"`, "-a--b", "a|b"},
		{dashes + `"Removed", "invert": true`, "-a--b", "-|-|-"},
		{dashes + `"Isolated"`, "-a--b", "-|a|-|-|b"},
		{dashes + `"Contiguous"`, "-a--b", "-|a|--|b"},
		{dashes + `"MergedWithPrevious"`, "-a--b", "-|a-|-|b"},
		{dashes + `"MergedWithNext"`, "-a--b-", "-a|-|-b|-"},
		{`"type": "Split", "pattern": {"Regex": "(?=(\\d{3})+$)"}, "behavior": "Isolated"`, "1234567", "1|234|567"},
		{`"type": "Split", "pattern": {"Regex": "\\d{1,3}+"}, "behavior": "Isolated"`, "a1234", "a|1234"},
		{`"type": "Split", "pattern": {"Regex": "^a"}, "behavior": "Isolated"`, "aa\naa", "a|a\n|a|a"},
		{`"type": "Split", "pattern": {"Regex": "[^(\\]|[.,])]+"}, "behavior": "Isolated"`, "a[.]b", "a[|.]|b"},
		{`"type": "Digits"`, "a12½b", "a|12½|b"},
		{`"type": "Digits", "individual_digits": true`, "a long word 12", "a long word |1|2"},
		{`"type": "Punctuation"`, "a$。b€", "a|$|。|b€"},
		{`"type": "Whitespace"`, " a_1?! b ", "a_1|?!|b"},
		{`"type": "WhitespaceSplit"`, " a?\u3000 b", "a?|b"},
		{`"type": "CharDelimiterSplit", "delimiter": ","`, "a,,b", "a|b"},
		{`"type": "Metaspace", "replacement": "_"`, "a  b", "_a|_|_b"},
		{`"type": "Metaspace", "replacement": "_", "add_prefix_space": false, "split": false`, "a b", "a_b"},
		{`"type": "ByteLevel", "add_prefix_space": true`, "a's b", " a|'s| b"},
	}
	for _, test := range tests {
		var pieces recorder
		s, err := newSplitter(parseComponent(t, "{"+test.splitter+"}"), &pieces)
		if err != nil {
			t.Fatal(err)
		}
		s.run(new(encoding), []byte(test.text), true)
		if got := strings.Join(pieces, "|"); got != test.want {
			t.Errorf("%s split %q into %q, want %q", test.splitter, test.text, got, test.want)
		}
	}
}

func TestSplitterAfterByteLevelSeesSpelledBytes(t *testing.T) {
	f := byteLevel().set("pre_tokenizer", sequence("pretokenizers", object{"type": "ByteLevel", "add_prefix_space": false}, isolate("©")))
	if got, want := f.spell(t, "é world"), "Ã|©|Ġworld"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func matchesOf(p pattern, text []byte) (matches []string) {
	p(text, func(start, end int) { matches = append(matches, string(text[start:end])) })
	return matches
}

func TestScannersMatchLikeTheirPatterns(t *testing.T) {
	scanners := maps.Clone(wordScanners)
	maps.Copy(scanners, runScanners)
	for expression, scanner := range scanners {
		engine, err := compileRegex(expression)
		if err != nil {
			t.Fatal(err)
		}
		check := func(t rapid.TB, text []byte) {
			if got, want := matchesOf(scanner.matches, text), matchesOf(engine, text); !slices.Equal(got, want) {
				t.Fatalf("%s\nin %q\nmatched %q\nwant    %q", expression, text, got, want)
			}
		}
		rapid.Check(t, func(t *rapid.T) { check(t, []byte(texts().Draw(t, "text"))) })
		for seed := range uint64(100) {
			check(t, jumble(seed, 400, atoms))
		}
	}
}

func TestWindowsHideNoMatch(t *testing.T) {
	text := jumble(1, 10*regexWindow, append(atoms[:len(atoms):len(atoms)], strings.Repeat("x", 100)))
	runes := []rune(string(text))
	for _, expression := range []string{llama3Pattern, `(?<=a)\p{L}+(?= )`, `^.`, `😀😀`} {
		spans, err := regexp2.MustCompile(expression, regexp2.Multiline).FindAllRunesIndex(runes, -1)
		engine, compileErr := compileRegex(expression)
		if err != nil || compileErr != nil {
			t.Fatal(err, compileErr)
		}
		var want []string
		for _, span := range spans {
			want = append(want, string(runes[span[0]:span[1]]))
		}
		if got := matchesOf(engine, text); !slices.Equal(got, want) {
			t.Errorf("%s: got %d matches, want the %d in the whole text", expression, len(got), len(want))
		}
	}
}

func TestMatchLongerThanAWindowIsCut(t *testing.T) {
	engine, err := compileRegex(`x+`)
	if err != nil {
		t.Fatal(err)
	}
	text := strings.Repeat("x", 3*regexWindow)
	if got := matchesOf(engine, []byte("a "+text)); strings.Join(got, "") != text || len(got) != 4 {
		t.Errorf("got %d matches, want 4 that cover the run", len(got))
	}
}

func TestCharactersNewerThanTheReferenceAreNotLetters(t *testing.T) {
	const addedInUnicode17 = "\U000323b0"
	engine, err := compileRegex(`\p{L}+`)
	if err != nil {
		t.Fatal(err)
	}
	text := []byte("a" + addedInUnicode17)
	if got := matchesOf(engine, text); !slices.Equal(got, []string{"a"}) {
		t.Errorf("the regex matched %q", got)
	}
	if _, end := findGPT2(text, 0); end != 1 {
		t.Errorf("the scanner matched %q", text[:end])
	}
}

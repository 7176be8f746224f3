package tokenizer

import (
	"bytes"
	"slices"
	"strings"
	"testing"
)

func TestEncode(t *testing.T) {
	template := object{
		"type":           "TemplateProcessing",
		"single":         []object{{"SpecialToken": object{"id": "<s>"}}, {"Sequence": object{"id": "A"}}, {"SpecialToken": object{"id": "</s>"}}},
		"special_tokens": object{"<s>": object{"ids": []int{1}}, "</s>": object{"ids": []int{2}}},
	}
	roberta := object{"type": "RobertaProcessing", "cls": []any{"<s>", 1}, "sep": []any{"</s>", 2}}
	unmergeable := func() *fixture {
		f := byteLevel()
		f.tokens = append(f.tokens, "Ġxyz")
		return f
	}
	lackingX := byteLevel()
	lackingX.tokens['x'] = "unused"
	affixed := newFixture([]string{"a", "##a", "##b", "##b</w>", "ab</w>"}).option("merges", []string{"a ##b</w>"}).
		option("continuing_subword_prefix", "##").option("end_of_word_suffix", "</w>").set("pre_tokenizer", object{"type": "WhitespaceSplit"})
	marked := func() *fixture { return sentencePiece().set("normalizer", markSpaces) }

	tests := []struct {
		name       string
		f          *fixture
		text, want string
	}{
		{"bytes merge within words", byteLevel(), "hello world's é", "hello|Ġworld|'s|Ġ|Ã©"},
		{"no merge crosses a word's end", byteLevel(), "a b", "a|Ġ|b"},
		{"invalid UTF-8 stays bytes", byteLevel(), "a\xff\xc3", "a|ÿ|Ã"},
		{"a token that no merge makes is not used", unmergeable(), " xyz", "Ġ|x|y|z"},
		{"ignore_merges looks up the whole word", unmergeable().option("ignore_merges", true), " xyz", "Ġxyz"},
		{"a byte that the vocabulary lacks is dropped", lackingX, "helxlo", "hello"},
		{"affixes mark the inside and the end of a word", affixed, "ab aab", "ab</w>|a|##a|##b</w>"},
		{"spaces become marks", marked(), "hello world", "hello|▁world"},
		{"a merge may cross a space", marked(), "> <b a", ">▁<|b▁a"},
		{"unknown characters fall back to bytes", marked(), "é中文", "<0xC3>|<0xA9>|中文"},
		{"unknown characters fuse", marked().option("byte_fallback", false), "ééaé", "<unk>|a|<unk>"},
		{"or do not", marked().option("byte_fallback", false).option("fuse_unk", false), "éé", "<unk>|<unk>"},

		{"the longest added token wins", byteLevel().add("<a").add("<a>"), "<a><a<", "<a>|<a|<"},
		{"the leftmost wins before the longest", byteLevel().add("xy").add("yzz"), "xyzz", "xy|z|z"},
		{"lstrip takes blanks before", byteLevel().add("<s>", "lstrip"), "a \n<s> ", "a|<s>|Ġ"},
		{"rstrip takes blanks after", byteLevel().add("<s>", "rstrip"), " <s>\u3000\na", "Ġ|<s>|a"},
		{"a blank token that strips both sides is one token", byteLevel().add("\t", "lstrip", "rstrip"), "a\t\t\tb", "a|\t|b"},
		{"single_word needs a break on both sides", byteLevel().add("xy", "single_word"), "xy_xy xy.", "x|y|_|x|y|Ġ|xy|."},
		{"a normalized token matches normalized text", byteLevel().set("normalizer", object{"type": "Lowercase"}).add("XY", "normalized").add("Z"), "xYZz", "XY|Z|z"},
		{"raw tokens are matched first", byteLevel().add("xy", "normalized").add("yz"), "xyz", "x|yz"},
		{"blank tokens mix with markers", marked().add("\n\n"), "\n\n<s>\n\n\n", "\n\n|<s>|\n\n|\n"},
		{"a blank token may overlap a marker", byteLevel().add("\n\n").add("\nx"), "\n\nx", "\n\n|x"},

		{"a template surrounds the text", marked().set("post_processor", sequence("processors", object{"type": "ByteLevel"}, template)), "a", "<s>|a|</s>"},
		{"even an empty one", marked().set("post_processor", roberta), "", "<s>|</s>"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			if got := test.f.spell(t, test.text); got != test.want {
				t.Errorf("%q became %q, want %q", test.text, got, test.want)
			}
		})
	}
}

func TestEncodeAppends(t *testing.T) {
	tok := pipelines()["llama2"].load(t, Options{})
	hello, _ := tok.TokenID("▁hello")
	ids := tok.Encode([]uint32{7}, []byte("hello"), false)
	ids = tok.Encode(ids, []byte("hello"), true)
	if !slices.Equal(ids, []uint32{7, hello, 1, hello}) {
		t.Errorf("got %v, want 7, %d, 1, %[2]d", ids, hello)
	}
}

// Work quadratic in the length of any of these would take many minutes.
func TestLongRunsLoseNothing(t *testing.T) {
	for unit, pattern := range map[string]string{
		"hello": qwen2Pattern, "中文": deepSeekWordPattern, " ": llama3Pattern, "A": gptOSSPattern, "\x80": gpt2Pattern,
	} {
		f := byteLevel(isolate(pattern))
		text := bytes.Repeat([]byte(unit), maxWordBytes/len(unit)+100)
		if got := f.decodeBytes(f.load(t, Options{}).Encode(nil, text, false)); !bytes.Equal(got, text) {
			t.Errorf("%d bytes of %q came back as %d", len(text), unit, len(got))
		}
	}
	stripping := byteLevel().add("\n", "rstrip").load(t, Options{})
	if ids := stripping.Encode(nil, bytes.Repeat([]byte("\n"), 1<<19), false); len(ids) != 1<<19 {
		t.Errorf("got %d ids for %d newline tokens", len(ids), 1<<19)
	}
}

// decodeBytes undoes a byte-level fixture.
func (f *fixture) decodeBytes(ids []uint32) []byte {
	var bytesBySpelling [512]byte
	for b, r := range byteLevelRunes {
		bytesBySpelling[r] = byte(b)
	}
	var text []byte
	for _, id := range ids {
		for _, r := range f.tokens[id] {
			text = append(text, bytesBySpelling[r])
		}
	}
	return text
}

func FuzzEncode(f *testing.F) {
	type pair struct{ cached, plain *Tokenizer }
	pairs := map[string]pair{}
	for name, fixture := range pipelines() {
		pairs[name] = pair{fixture.load(f, Options{CacheBytes: 1 << 20}), fixture.load(f, Options{CacheBytes: -1})}
	}
	lossless := byteLevel(isolate(deepSeekNumberPattern), isolate(deepSeekWordPattern), isolate(`\p{Lu}|(?=b)`))
	losslessTokenizer := lossless.load(f, Options{})

	f.Add([]byte(strings.Join(atoms, "")))
	f.Add([]byte("\xe2\x96 \xff\u0301'\xc5"))
	f.Add(jumble(1, 300, atoms))
	f.Fuzz(func(t *testing.T, text []byte) {
		if got := lossless.decodeBytes(losslessTokenizer.Encode(nil, text, false)); !bytes.Equal(got, text) {
			t.Errorf("%q came back as %q", text, got)
		}
		// Put the text where the cache looks for a cut.
		text = append(bytes.Repeat([]byte("! "), segmentBytes/2), text...)
		for name, p := range pairs {
			got, want := p.cached.Encode(nil, text, true), p.plain.Encode(nil, text, true)
			if !slices.Equal(got, want) {
				t.Errorf("%s: the cache changed the ids of %q", name, text[segmentBytes:])
			}
		}
	})
}

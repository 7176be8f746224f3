package tokenizer

import (
	"strings"
	"testing"

	"golang.org/x/text/unicode/norm"
	"pgregory.net/rapid"
)

func TestNormalizers(t *testing.T) {
	const nfc = `"type": "NFC"`
	tests := []struct{ name, normalizer, text, want string }{
		{"a long run of marks stays whole", nfc, "x" + strings.Repeat("\u0301", 40) + "\u0316", "x\u0316" + strings.Repeat("\u0301", 40)},
		{"a mark newer than the reference is not sorted", nfc, "x\u1df6\u0316", "x\u1df6\u0316"},
		{"nor is a newer composite made", nfc, "\U000105d2\u0307", "\U000105d2\u0307"},
		{"a base past the first plane is not mistaken for l", nfc, "\U0001006c\u0301", "\U0001006c\u0301"},
		{"invalid bytes survive", nfc, "\xff\u0301e\u0301", "\xff\u0301é"},
		{"lower case may be longer", `"type": "Lowercase"`, "ΑİB", "αi\u0307b"},
		{"strip takes one side", `"type": "Strip", "strip_right": true`, " a\u3000\n", " a"},
		{"replace takes a regex", `"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": "_"`, "a b   c", "a b_c"},
		{"or a string", `"type": "Replace", "pattern": {"String": "."}, "content": ""`, "a.b", "ab"},
		{"nothing is prepended to nothing", `"type": "Prepend", "prepend": "_"`, "", ""},
		{"bytes are spelled", `"type": "ByteLevel"`, " é", "ĠÃ©"},
	}
	for _, test := range tests {
		n, err := newNormalizer(flatten(parseComponent(t, "{"+test.normalizer+"}")))
		if err != nil {
			t.Fatal(err)
		}
		if got := string(n.apply([]byte(test.text))); got != test.want {
			t.Errorf("%s: %+q became %+q, want %+q", test.name, test.text, got, test.want)
		}
	}
}

func TestFormsAgreeWithUnicodeOnOldCharacters(t *testing.T) {
	alphabet := []rune("aeuAs< éậǖ\u0300\u0302\u0304\u0308\u0323\u0327\u0338\u0344\u0958\u093c\u0cc6\u0cc2\u0cd5\u0f73" +
		"\u1100\u1161\u11a8가각かｶﾞ\u3099ﬁ①\u212b\u1e9b\U0001d15e")
	for name, want := range map[string]norm.Form{"NFC": norm.NFC, "NFD": norm.NFD, "NFKC": norm.NFKC, "NFKD": norm.NFKD} {
		n, err := newNormalizer([]*component{{Type: name}})
		if err != nil {
			t.Fatal(err)
		}
		rapid.Check(t, func(t *rapid.T) {
			for range 10 {
				text := rapid.StringOfN(rapid.RuneFrom(alphabet), 0, 12, -1).Draw(t, "text")
				if got := string(n.apply([]byte(text))); got != want.String(text) {
					t.Fatalf("%s(%+q) = %+q, want %+q", name, text, got, want.String(text))
				}
			}
		})
	}
}

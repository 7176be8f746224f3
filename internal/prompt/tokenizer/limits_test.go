package tokenizer

import (
	"errors"
	"slices"
	"strings"
	"testing"
)

func TestLimitsEndWhatTakesTooMuchMemory(t *testing.T) {
	normalizing := func(form string) *fixture { return byteLevel().set("normalizer", object{"type": form}) }
	const size = 100_000
	limits := Limits{IDs: size, WorkingBytes: 10 * size}
	tests := []struct {
		name    string
		fixture *fixture
		unit    string
		want    error
	}{
		{"prose is cut into short pieces", normalizing("NFC"), "hello world ", nil},
		{"one word is merged whole", byteLevel(), "x", ErrTooLarge},
		{"marks with no cut are rewritten whole", normalizing("NFC"), "\u0344.", ErrTooLarge},
		{"short pieces give more ids than bytes", normalizing("NFC"), "a \u0344\u0344\u0344", ErrTooLarge},
		{"a ligature becomes a sentence", normalizing("NFKC"), "\ufdfa", ErrTooLarge},
	}
	for _, test := range tests {
		tok, text := test.fixture.load(t, Options{}), []byte(strings.Repeat(test.unit, size/len(test.unit)))
		if _, err := tok.EncodeWithin(limits, nil, text, false); !errors.Is(err, test.want) {
			t.Errorf("%s: error %v, want %v", test.name, err, test.want)
		}
		if !slices.Equal(tok.Encode(nil, text, false), test.fixture.load(t, Options{}).Encode(nil, text, false)) {
			t.Errorf("%s: the limits left other ids in a cache", test.name)
		}
	}
}

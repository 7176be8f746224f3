package worker

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/warmpath/warmpath/internal/lab/lexicon"
)

func TestEveryWordIsATokenOfItsOwn(t *testing.T) {
	v := builtin(t)
	tokens := map[uint32]bool{}
	for _, word := range slices.Concat(v.words, v.openers) {
		tokens[word.token] = true
	}
	if want := 2 * len(lexicon.Words); len(tokens) != want {
		t.Errorf("%d distinct tokens, want %d", len(tokens), want)
	}
}

func TestAQuotedAnswerHasTheTokensThatWereCached(t *testing.T) {
	v := builtin(t)
	rapid.Check(t, func(t *rapid.T) {
		text, opensTurn := rapid.String().Draw(t, "text")+".", rapid.Bool().Draw(t, "opens a turn")
		if opensTurn {
			text += turnStart + "assistant\n"
		}
		asked := v.tokenizer.Encode(nil, []byte(text), true)
		output := v.answerTo(asked, rapid.IntRange(0, 50).Draw(t, "length"), opensTurn)
		got := v.tokenizer.Encode(nil, append([]byte(text), output.text...), true)
		if want := slices.Concat(asked, output.tokens); !slices.Equal(got, want) {
			t.Fatalf("%q then %q is %v, want %v", text, output.text, got, want)
		}
	})
}

func TestCloseRemovesOnlyItsOwnFolder(t *testing.T) {
	v := builtin(t)
	loaded, err := LoadVocabulary(v.dir)
	if err != nil {
		t.Fatal(err)
	}
	if err := loaded.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(v.dir); err != nil {
		t.Errorf("closing a loaded vocabulary took its folder: %v", err)
	}
	if err := v.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(v.dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the temporary folder is still there: %v", err)
	}
}

func TestNoTemporaryFolderNamesTheFix(t *testing.T) {
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
	if _, err := BuiltinVocabulary(); err == nil || !strings.Contains(err.Error(), "set TMPDIR") {
		t.Errorf("BuiltinVocabulary = %v", err)
	}
}

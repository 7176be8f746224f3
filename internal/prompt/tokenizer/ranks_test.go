package tokenizer

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const kimiConfig = `{"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": {"261": {"content": "[BOS]"}}}`

// rankedTokens are the 256 bytes, and then these.
func rankedTokens(more ...string) (encoded []string) {
	for b := range 256 {
		encoded = append(encoded, base64.StdEncoding.EncodeToString([]byte{byte(b)}))
	}
	for _, token := range more {
		encoded = append(encoded, base64.StdEncoding.EncodeToString([]byte(token)))
	}
	return encoded
}

func loadFolder(t testing.TB, namesAndContents ...string) (*Tokenizer, error) {
	dir := t.TempDir()
	for i := 0; i < len(namesAndContents); i += 2 {
		if err := os.WriteFile(filepath.Join(dir, namesAndContents[i]), []byte(namesAndContents[i+1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return Load(dir, Options{})
}

func TestTiktokenMergesByRank(t *testing.T) {
	var lines strings.Builder
	for id, token := range rankedTokens("bc", "ab", "abc", "xyz", "a中") {
		fmt.Fprintf(&lines, "%s %d\r\n", token, id)
	}
	tok, err := loadFolder(t, tiktokenFileName, lines.String(), "tokenizer_config.json", kimiConfig)
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string][]uint32{
		"abcab":                        {258, 257},
		"xyz":                          {259}, // no merge leads to it
		"a中":                           {'a', 0xe4, 0xb8, 0xad},
		"[BOS]<|reserved_token_262|>a": {261, 262, 'a'},
	} {
		if got := tok.Encode(nil, []byte(text), true); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", text, got, want)
		}
	}
}

func FuzzTiktokenFile(f *testing.F) {
	for _, seed := range []string{"", "YQ== 0\nYg== 1\nYWI= 2", "YQ== -1", "YQ==", lfsPointer} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, lines string) {
		tok, err := loadFolder(t, tiktokenFileName, lines, "tokenizer_config.json", kimiConfig)
		if err != nil && !strings.Contains(err.Error(), tiktokenFileName) {
			t.Errorf("the error names no file: %v", err)
		} else if err == nil && len(tok.Encode(nil, []byte("abab"), true)) > 4 {
			t.Error("more ids than bytes")
		}
	})
}

func TestABrokenTekkenIsNamed(t *testing.T) {
	for _, content := range []string{
		`{"config":`, `{}`, lfsPointer,
		`{"config": {"version": "v7", "default_vocab_size": 9, "default_num_special_tokens": 1}, "vocab": []}`,
		`{"config": {"version": "v7", "default_vocab_size": 2, "default_num_special_tokens": 1, "pattern": "("}, "vocab": [{"token_bytes": "YQ=="}]}`,
		`{"config": {"version": "v7", "default_vocab_size": 4000000000, "default_num_special_tokens": 3999999999, "pattern": "."}, "vocab": [{"token_bytes": "YQ=="}]}`,
	} {
		if _, err := loadFolder(t, tekkenFileName, content); err == nil || !strings.Contains(err.Error(), tekkenFileName) {
			t.Errorf("%s: got %v", content, err)
		}
	}
}

func TestAFileThatImpliesTooManyMergesIsRefused(t *testing.T) {
	const longest = 128
	var lines strings.Builder
	for id := range noRank/(longest-1) + longest + 1 {
		fmt.Fprintf(&lines, "%s %d\n", base64.StdEncoding.EncodeToString([]byte(strings.Repeat("a", min(id+1, longest)))), id)
	}
	if _, err := loadFolder(t, tiktokenFileName, lines.String(), "tokenizer_config.json", kimiConfig); err == nil || !strings.Contains(err.Error(), "merges") {
		t.Errorf("got %v", err)
	}
}

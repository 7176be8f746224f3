package tokenizer

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestLoadFollowsTheWorker(t *testing.T) {
	class := func(name string, more ...any) object {
		config := object{"tokenizer_class": name}
		for pair := range slices.Chunk(more, 2) {
			config[pair[0].(string)] = pair[1]
		}
		return config
	}
	// This is what Llama 2's own file says.
	llama2 := func() *fixture { return pipelines()["prepend"] }
	numbers := func() *fixture { return byteLevel(isolate(llama3Pattern)).add("<s>", "special") }
	withBOS := object{"type": "RobertaProcessing", "cls": []any{"<s>", 1}, "sep": []any{"<s>", 1}}
	gpt2 := func() *fixture {
		return byteLevel().set("pre_tokenizer", object{"type": "ByteLevel", "add_prefix_space": true})
	}

	tests := []struct {
		name       string
		f          *fixture
		text, want string
	}{
		{"with no class the file runs as it is", llama2(), "hello</s> hello", "▁hello|</s>|▁|▁hello"},
		{"Llama's class marks only the first word", llama2().config(class("LlamaTokenizer")), "hello</s>hello", "<s>|▁hello|</s>|hello"},
		{"legacy marks each segment, once", llama2().config(class("LlamaTokenizer", "legacy", true)), "</s>hello</s> hello", "<s>|</s>|▁hello|</s>|▁hello"},
		{"add_prefix_space off marks none", llama2().config(class("LlamaTokenizer", "add_prefix_space", false, "add_bos_token", false)), "hello", "hello"},
		{"add_eos_token is ignored", llama2().config(class("CodeLlamaTokenizer", "add_eos_token", true)), "hello", "<s>|▁hello"},
		{"add_bos_token off leaves the file in charge", llama2().set("post_processor", withBOS).config(class("LlamaTokenizer", "add_bos_token", false)), "hello", "<s>|▁hello|<s>"},
		{"Gemma's class marks no first word", llama2().config(class("GemmaTokenizer")), "hello world", "<bos>|hello|▁world"},
		{"DeepSeek keeps its splitter under Llama's class", numbers().config(class("LlamaTokenizerFast")), "hello 123", "<s>|hello|Ġ|123"},
		{"Qwen's class replaces a splitter of the same type", numbers().config(class("Qwen2Tokenizer")), "123e\u0301", "1|2|3|Ã©"},
		{"and ignores add_bos_token", numbers().config(class("Qwen2Tokenizer", "add_bos_token", true, "bos_token", "<s>")), "a", "a"},
		{"and a special token's options", numbers().add("xy", "rstrip").config(class("Qwen2Tokenizer", "eos_token", "xy")), "xy ", "xy|Ġ"},
		{"a Qwen2 model overrules the declared class", numbers().config(class("LlamaTokenizerFast", "bos_token", "<s>")).with("config.json", object{"model_type": "qwen2"}), "12", "<s>|1|2"},
		{"Cohere's class splits digits", numbers().config(class("CohereTokenizerFast", "bos_token", "<s>")), "12", "<s>|1|2"},
		{"GPT-2's class adds no space", gpt2().with("config.json", object{"model_type": "gpt2"}), "hello", "hello"},
		{"GPT-NeoX's class adds no tokens", gpt2().set("post_processor", withBOS).config(class("GPTNeoXTokenizer")), "hello", "hello"},
		{"the config changes a token's options", numbers().config(object{"added_tokens_decoder": object{"9": object{"content": "<s>", "rstrip": true}}}), "<s> a", "<s>|a"},
		{"special tokens become added tokens", numbers().config(object{"pad_token": "xy", "additional_special_tokens": []string{"yz"}}), "xyyz", "xy|yz"},
		{"the older file's list yields to the config's", numbers().config(object{unnamedTokensKey: []string{"xy"}}).with("special_tokens_map.json", object{unnamedTokensKey: []string{"yz"}}), "xyyz", "xy|y|z"},
		{"split_special_tokens leaves them as text", numbers().add("xy").config(object{"split_special_tokens": true}), "<s>xy", "<|s|>|xy"},
		{"Python's Infinity is read", numbers().with("config.json", `{"limit": [0, Infinity], "note": "\"NaN", "model_type": "qwen2"}`), "12", "1|2"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			if got := test.f.spell(t, test.text); got != test.want {
				t.Errorf("%q became %q, want %q", test.text, got, test.want)
			}
		})
	}
}

func TestSpecialTokens(t *testing.T) {
	config := object{
		"tokenizer_class":      "Qwen2Tokenizer",
		"unk_token":            nil,
		"eos_token":            object{"__type": "AddedToken", "content": "<eos>"},
		"add_bos_token":        true,
		"extra_special_tokens": object{"image_token": "<image>"},
	}
	f := byteLevel().config(config).with("special_tokens_map.json", object{"eos_token": "<older>"})
	want := map[string]string{"eos_token": "<older>", "pad_token": endOfText, "image_token": "<image>"}
	if got := f.load(t, Options{}).SpecialTokens(); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}

	config["added_tokens_decoder"], want["eos_token"] = object{}, "<eos>"
	tok := f.load(t, Options{})
	if got := tok.SpecialTokens(); !maps.Equal(got, want) {
		t.Errorf("with the added tokens listed, got %v, want %v", got, want)
	}
	for token, want := range map[string]int{"a": 'a', "<eos>": len(f.tokens), "<image>": len(f.tokens) + 2} {
		if id, ok := tok.TokenID(token); !ok || int(id) != want {
			t.Errorf("TokenID(%q) = %d, %t; want %d", token, id, ok, want)
		}
	}
	if id, ok := tok.TokenID("<older>"); ok {
		t.Errorf("an absent token has id %d", id)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	f := pipelines()["llama2"]
	text := []byte("hello world")
	want := f.load(t, Options{}).Encode(nil, text, true)

	lines := []string{"#version: 0.2"}
	for _, merge := range f.merges {
		lines = append(lines, merge[0]+" "+merge[1])
	}
	dir := f.option("merges", lines).write(t)
	for _, name := range []string{"tokenizer.json", "tokenizer_config.json"} {
		path := filepath.Join(dir, name)
		data, err := os.ReadFile(path)
		if err == nil {
			err = os.WriteFile(path, []byte("\ufeff\r\n"+strings.ReplaceAll(string(data), "\n", "\r\n")+"\r\n\r\n"), 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	tok, err := Load(dir, Options{})
	if err != nil {
		t.Fatal(err)
	}
	if got := tok.Encode(nil, text, true); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestLoadNamesWhatIsWrong(t *testing.T) {
	file := func(content string) *fixture { return byteLevel().with("tokenizer.json", content) }
	tests := []struct {
		f           *fixture
		want        string
		unsupported bool
	}{
		{file(`{"model": {"type": "WordPiece", "vocab": {"a": 0}}}`), `model "WordPiece"`, true},
		{file(`{"model": {"type": "Unigram", "vocab": [["a", -1.5]]}}`), `model "Unigram"`, true},
		{file(`{"model": {"vocab": [["a", -1.5]]}}`), `model "Unigram"`, true},
		{file(`{"model": {"vocab": {"a": 0}, "continuing_subword_prefix": "##"}}`), `model "WordPiece"`, true},
		{file(`{"model": {"vocab": {"a": 0}}}`), `model "WordLevel"`, true},
		{file(`{"model_type": "llama"}`), "no model", false},
		{byteLevel().option("dropout", 0.1), "dropout", true},
		{byteLevel().set("normalizer", object{"type": "Precompiled"}), `normalizer "Precompiled"`, true},
		{byteLevel(object{"type": "UnicodeScripts"}), `pre-tokenizer "UnicodeScripts"`, true},
		{byteLevel().set("post_processor", object{"type": "Novel"}), `post-processor "Novel"`, true},
		{byteLevel(object{"type": "Punctuation", "behavior": "Novel"}), `behavior "Novel"`, true},
		{byteLevel(isolate(`[\p{L}&&[a]]`)), `"&&"`, true},
		{byteLevel(isolate(`[a[^b]]`)), `"[^"`, true},
		{byteLevel(isolate(`[[:alpha:]]`)), `"[:"`, true},
		{byteLevel(isolate(`(ab){2}+`)), `"{2}+"`, true},
		{byteLevel(isolate(`(`)), `pattern "("`, true},
		{byteLevel(isolate(``)), "empty pattern", false},
		{byteLevel().set("post_processor", object{"type": "TemplateProcessing"}), "exactly once", false},
		{byteLevel().option("merges", []string{"a b c"}), "two tokens", false},
		{byteLevel().option("merges", [][]any{{"a", 1}}), "must be a string", false},
		{byteLevel().option("merges", []string{"x y"}), `"x" and "y"`, false},
		{byteLevel().option("vocab", object{}), "vocab is empty", false},
		{byteLevel().option("vocab", object{"a": 1 << 30}), "ids above", false},
		{file(""), "cut short", false},
		{file(`{"model": {"merges": [["a", `), "cut short", false},
		{file("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull", false},
		{file("<html>"), "not a valid tokenizer file", false},
		{byteLevel().with("tokenizer_config.json", "[]"), "tokenizer_config.json", false},
	}
	for _, test := range tests {
		dir := test.f.write(t)
		_, err := Load(dir, Options{})
		if err == nil || !strings.Contains(err.Error(), test.want) || !strings.Contains(err.Error(), dir) {
			t.Errorf("got %v, want the file's path and %q", err, test.want)
		} else if strings.Contains(err.Error(), "is not supported") != test.unsupported {
			t.Errorf("%v: want it to be called unsupported: %t", err, test.unsupported)
		}
	}
	if _, err := Load(t.TempDir(), Options{}); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("an empty folder gave %v", err)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(`{"added_tokens":[{"content":" ","rstrip":true,"normalized":true}],"normalizer":{"type":"Strip","strip_left":true},
		"pre_tokenizer":{"type":"Metaspace","replacement":"▁"},"model":{"unk_token":"a","vocab":{"a":0,"aa":1,"▁":2},"merges":["a a"]}}`)
	f.Add(`{"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Split","pattern":{"Regex":"a*"},"behavior":"Removed"},{"type":"ByteLevel"}]},
		"post_processor":{"type":"BertProcessing","cls":["a",0],"sep":["a",0]},"model":{"vocab":{"a":0,"":1},"merges":[["a",""]]}}`)
	f.Fuzz(func(t *testing.T, data string) {
		var file tokenizerFile
		if decode("", strings.NewReader(data), &file) != nil {
			return
		}
		tok, err := build(&file, new(config), 1<<16)
		if err != nil {
			return
		}
		text := []byte("aaa " + strings.Join(atoms, ""))
		if first, second := tok.Encode(nil, text, true), tok.Encode(nil, text, true); !slices.Equal(first, second) {
			t.Errorf("got %v and then %v", first, second)
		}
	})
}

func TestUnrepairedSplitsAsItsClassDoes(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"tokenizer_config.json": `{"tokenizer_class": "GPT2Tokenizer"}`,
		tokenizerFileName: `{"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": true}, {"type": "ByteLevel", "add_prefix_space": false}]},
			"model": {"type": "BPE", "vocab": {"1": 0, "11": 1}, "merges": ["1 1"]}}`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for unrepaired, want := range map[bool]int{false: 2, true: 1} {
		tok, err := Load(dir, Options{Unrepaired: unrepaired})
		if err != nil {
			t.Fatal(err)
		}
		if got := tok.Encode(nil, []byte("11"), false); len(got) != want {
			t.Errorf("unrepaired %t: got %v, want %d ids", unrepaired, got, want)
		}
	}
}

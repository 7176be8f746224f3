package tokenizer

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

type object = map[string]any

// fixture is a tokenizer's folder, before it is written.
type fixture struct {
	tokens []string // in the order of their ids
	merges [][2]string
	model  object
	file   object
	beside map[string]any // other files, by name
}

// newFixture starts from the symbols and learns each word from left to right.
func newFixture(symbols []string, words ...string) *fixture {
	f := &fixture{tokens: symbols, merges: [][2]string{}, model: object{}, file: object{}, beside: map[string]any{}}
	for _, word := range words {
		for i, r := range word {
			if i > 0 {
				f.learn(word[:i], string(r))
			}
		}
	}
	return f
}

func (f *fixture) learn(left, right string) {
	if !slices.Contains(f.merges, [2]string{left, right}) {
		f.merges = append(f.merges, [2]string{left, right})
	}
	for _, token := range []string{left, right, left + right} {
		if !slices.Contains(f.tokens, token) {
			f.tokens = append(f.tokens, token)
		}
	}
}

// byteLevel is a vocabulary like GPT-2's, behind the splitters.
func byteLevel(splitters ...object) *fixture {
	var symbols, words []string
	for _, r := range byteLevelRunes {
		symbols = append(symbols, string(r))
	}
	for _, word := range []string{"hello", " hello", " world", "é", "中文", "文。", "123", "\n\n", "  ", "'s", "a b", "a\n"} {
		words = append(words, string(toByteLevel(new([]byte), []byte(word))))
	}
	last := object{"type": "ByteLevel", "add_prefix_space": false, "use_regex": len(splitters) == 0}
	return newFixture(symbols, words...).set("pre_tokenizer", sequence("pretokenizers", append(splitters, last)...))
}

// sentencePiece is a vocabulary like Llama 2's, with no pipeline yet.
func sentencePiece() *fixture {
	symbols := strings.Fields("<unk> <s> </s> ▁ 。")
	for b := range 256 {
		symbols = append(symbols, fmt.Sprintf("<0x%02X>", b))
	}
	f := newFixture(symbols, "▁hello", "▁world", "hello", "▁▁", ">▁<", "b▁a", "中文", "文。", "a\n")
	f.model = object{"unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true}
	return f.add("<unk>", "special").add("<s>", "special").add("</s>", "special")
}

func sequence(key string, members ...object) object { return object{"type": "Sequence", key: members} }

func isolate(regex string) object {
	return object{"type": "Split", "pattern": object{"Regex": regex}, "behavior": "Isolated"}
}

var markSpaces = object{"type": "Replace", "pattern": object{"String": " "}, "content": "▁"}

func (f *fixture) set(key string, value any) *fixture {
	f.file[key] = value
	return f
}

func (f *fixture) option(key string, value any) *fixture {
	f.model[key] = value
	return f
}

func (f *fixture) with(name string, content any) *fixture {
	f.beside[name] = content
	return f
}

func (f *fixture) config(config object) *fixture { return f.with("tokenizer_config.json", config) }

// add adds a token with the named options on.
func (f *fixture) add(content string, options ...string) *fixture {
	token := object{"content": content}
	for _, option := range options {
		token[option] = true
	}
	tokens, _ := f.file["added_tokens"].([]object)
	return f.set("added_tokens", append(tokens, token))
}

func (f *fixture) write(t testing.TB) string {
	t.Helper()
	vocab := map[string]int{}
	for id, token := range f.tokens {
		vocab[token] = id
	}
	model := object{"type": "BPE", "vocab": vocab, "merges": f.merges}
	maps.Copy(model, f.model)
	files := map[string]any{"tokenizer.json": f.set("model", model).file}
	maps.Copy(files, f.beside)
	dir := t.TempDir()
	for name, content := range files {
		data, err := json.MarshalIndent(content, "", " ")
		if raw, ok := content.(string); ok {
			data = []byte(raw)
		}
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, name), data, 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func (f *fixture) load(t testing.TB, options Options) *Tokenizer {
	t.Helper()
	tok, err := Load(f.write(t), options)
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

// spell encodes text and returns its tokens, with bars between them.
func (f *fixture) spell(t *testing.T, text string) string {
	t.Helper()
	tok := f.load(t, Options{})
	names := map[uint32]string{}
	for id, token := range f.tokens {
		names[uint32(id)] = token
	}
	for token, id := range tok.added {
		names[id] = token
	}
	var tokens []string
	for _, id := range tok.Encode(nil, []byte(text), true) {
		tokens = append(tokens, names[id])
	}
	return strings.Join(tokens, "|")
}

// pipelines returns one fixture of each shape that real models have.
func pipelines() map[string]*fixture {
	return map[string]*fixture{
		"smollm2":  byteLevel(object{"type": "Digits", "individual_digits": true}, isolate(gpt2Pattern)),
		"deepseek": byteLevel(isolate(deepSeekNumberPattern), isolate(deepSeekCJKPattern), isolate(deepSeekWordPattern)).add("<s>", "normalized"),
		"qwen":     byteLevel(isolate(qwen2Pattern)).set("normalizer", object{"type": "NFC"}).add("<s>"),
		"qwen3.5":  byteLevel(isolate(qwen35Pattern)).set("normalizer", object{"type": "NFC"}),
		"llama3":   byteLevel(isolate(llama3Pattern)).option("ignore_merges", true).add("<s>", "lstrip", "rstrip").add("\n", "rstrip"),
		"gptoss":   byteLevel(isolate(gptOSSPattern)).add("<s>"),
		"gemma":    sentencePiece().set("normalizer", markSpaces).add("\n\n").add("\t"),
		"llama2":   sentencePiece().config(object{"tokenizer_class": "LlamaTokenizer"}),
		"prepend":  sentencePiece().set("normalizer", sequence("normalizers", object{"type": "Prepend", "prepend": "▁"}, markSpaces)),
	}
}

// atoms holds something from each class of character that any step tells apart.
var atoms = []string{
	"a", "b", "hello", "world", "Z", "HTTP", "é", "É", "ǅ", "ʰ", "中", "文", "か", "・", "가", "\u0958", "\u0301", "\u0316",
	"'", "'s", "'RE", "'ll", "'ſ", "1", "123", "٣", "½", "𝟗", " ", " ", "  ", "\t", "\n", "\r", "\u00a0", "\u3000", "\x1c",
	".", "/", "!", "<", ">", "。", "，", "▁", "😀", "\u200d", "\x00", "<s>",
}

func texts() *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(atoms), 0, 40), func(parts []string) string {
		return strings.Join(parts, "")
	})
}

// jumble returns at least size bytes of the parts, in random order.
func jumble(seed uint64, size int, parts []string) []byte {
	random := rand.New(rand.NewPCG(seed, 0))
	var text []byte
	for len(text) < size {
		text = append(text, parts[random.IntN(len(parts))]...)
	}
	return text
}

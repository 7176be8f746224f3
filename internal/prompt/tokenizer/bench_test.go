package tokenizer

import (
	"bytes"
	gobuild "go/build"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const benchBytes = 256 << 10

// eachFamily runs a benchmark on the real tokenizers that conformance/setup installs.
func eachFamily(b *testing.B, run func(b *testing.B, dir string)) {
	dirs, _ := filepath.Glob("../../../.cache/tokenizers/*")
	if len(dirs) == 0 {
		b.Skip("no real tokenizers; run conformance/setup")
	}
	for _, dir := range dirs {
		b.Run(filepath.Base(dir), func(b *testing.B) { run(b, dir) })
	}
}

func mustLoad(b *testing.B, dir string, options Options) *Tokenizer {
	tok, err := Load(dir, options)
	if err != nil {
		b.Fatal(err)
	}
	return tok
}

// goSource returns the start of some files that come with Go.
func goSource(b *testing.B, glob string) []byte {
	paths, _ := filepath.Glob(filepath.Join(gobuild.Default.GOROOT, "src", glob))
	var text []byte
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			b.Fatal(err)
		}
		text = append(text, data...)
		if len(text) >= benchBytes {
			return text[:benchBytes]
		}
	}
	b.Skipf("Go's source has too little at %s", glob)
	return nil
}

func english(b *testing.B) []byte { return goSource(b, "testdata/Isaac.Newton-Opticks.txt") }

func chinese() []byte {
	return jumble(1, benchBytes, strings.Fields("我们 今天 在 的 了 是 请求 缓存 机器 可以 已经 问题 一个 没有 因为 所以 模型 时间 讨论 会议 非常 重要 发送 每个 ， 。"))
}

func BenchmarkLoad(b *testing.B) {
	eachFamily(b, func(b *testing.B, dir string) {
		for b.Loop() {
			mustLoad(b, dir, Options{})
		}
	})
}

// BenchmarkCold starts each text with both caches empty.
func BenchmarkCold(b *testing.B) {
	texts := []struct {
		name string
		text []byte
	}{
		{"english", english(b)},
		{"code", goSource(b, "net/http/*.go")},
		{"chinese", chinese()},
		{"one_word", bytes.Repeat([]byte("ab"), benchBytes/2)},
	}
	eachFamily(b, func(b *testing.B, dir string) {
		tok := mustLoad(b, dir, Options{CacheBytes: -1})
		for _, kind := range texts {
			b.Run(kind.name, func(b *testing.B) {
				b.SetBytes(int64(len(kind.text)))
				var ids []uint32
				for b.Loop() {
					b.StopTimer()
					clear(tok.model.words.slots[:])
					b.StartTimer()
					ids = tok.Encode(ids[:0], kind.text, false)
				}
			})
		}
	})
}

// BenchmarkChat encodes 50 turns whose words are known, as on a running router.
func BenchmarkChat(b *testing.B) {
	for _, mode := range []struct {
		name    string
		options Options
	}{{"new", Options{CacheBytes: -1}}, {"cached", Options{}}} {
		b.Run(mode.name, func(b *testing.B) {
			eachFamily(b, func(b *testing.B, dir string) {
				tok := mustLoad(b, dir, mode.options)
				turns := slices.Collect(slices.Chunk(english(b), benchBytes/50))
				chat := bytes.Join(turns, []byte(tok.SpecialTokens()["eos_token"]))
				ids := tok.Encode(nil, chat, false)
				b.SetBytes(int64(len(chat)))
				b.ReportAllocs()
				for b.Loop() {
					ids = tok.Encode(ids[:0], chat, false)
				}
			})
		})
	}
}

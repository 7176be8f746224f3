// Package cachetest checks the index against the engines' own cache code. Given an engine's Python
// it runs that code. Without one it replays what the code answered, which serves the tests of one worker.
package cachetest

import (
	"bytes"
	"compress/gzip"
	"encoding/gob"
	"encoding/json"
	"flag"
	"hash/crc32"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

var (
	pythons = map[string]*string{
		"sglang": flag.String("sglang", "", "the Python of an installed SGLang"),
		"vllm":   flag.String("vllm", "", "the Python of an installed vLLM"),
	}
	update = flag.Bool("update", false, "record the answers of the engines that are given")
)

// A config describes one worker's cache. cache_server.py explains the fields.
type config struct {
	engine        string
	Pool          int    `json:"pool"`
	Page          int    `json:"page"`
	Layers        string `json:"layers"`
	SecondPool    int    `json:"second_pool"`
	EndStatesOnly bool   `json:"end_states_only"`
	Host          bool   `json:"host"`
	ByteHashes    bool   `json:"byte_hashes"`
	Unit          int    `json:"unit"`
}

type call struct {
	Prompt  []uint32 `json:"prompt"`
	Answer  []uint32 `json:"answer"`
	Salt    string   `json:"salt"`
	Adapter string   `json:"adapter"`
	ImageAt int      `json:"image_at"`
	quotes  bool
}

type order struct {
	Worker   int     `json:"worker"`
	Config   *config `json:"config,omitempty"`
	Call     *call   `json:"call,omitempty"`
	EvictAll bool    `json:"evict_all"`
	Events   bool    `json:"events"`
}

type reply struct {
	// Cached is what the request reused, and Held what the full-attention layers had of it.
	Cached, Held int
	Events       []byte
	// OrderSum shows when a test no longer asks what was recorded.
	OrderSum uint32
}

type process struct {
	command *exec.Cmd
	orders  io.WriteCloser
	replies *json.Decoder
}

// An engine takes many seconds to load, so all tests share its process.
var processes = map[string]*process{}

func TestMain(m *testing.M) {
	m.Run()
	for _, p := range processes {
		_, _ = p.orders.Close(), p.command.Wait() // a test has reported any failure
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// live returns the way to the engine's own code, and skips the test if there is none.
func live(t *testing.T, engine string) func(order) reply {
	if *pythons[engine] == "" {
		t.Skipf("needs -%s", engine)
	}
	p := processes[engine]
	if p == nil {
		command := exec.Command(*pythons[engine], engine+"_cache.py")
		command.Env, command.Stderr = append(os.Environ(), "OMP_NUM_THREADS=1"), os.Stderr
		if engine == "sglang" {
			command.Env = append(command.Env, "PYTHONPATH=../engine", "SGLANG_USE_CPU_ENGINE=1")
		}
		p = &process{command, must(command.StdinPipe()), json.NewDecoder(must(command.StdoutPipe()))}
		check(t, command.Start())
		processes[engine] = p
	}
	return func(o order) (r reply) {
		check(t, json.NewEncoder(p.orders).Encode(o))
		check(t, p.replies.Decode(&r))
		return r
	}
}

// recorded is like live, for a test whose orders do not depend on the router.
func recorded(t *testing.T, engine string) func(order) reply {
	path := filepath.Join("testdata", strings.ReplaceAll(t.Name(), "/", "-")+".gob.gz")
	sum := func(o order) uint32 { return crc32.ChecksumIEEE(must(json.Marshal(o))) }
	var replies []reply
	if *pythons[engine] == "" {
		check(t, gob.NewDecoder(must(gzip.NewReader(bytes.NewReader(must(os.ReadFile(path)))))).Decode(&replies))
		return func(o order) (r reply) {
			if len(replies) == 0 || replies[0].OrderSum != sum(o) {
				t.Fatalf("%s was recorded for other requests; run with -%s and -update", path, engine)
			}
			r, replies = replies[0], replies[1:]
			return r
		}
	}
	if *update {
		t.Cleanup(func() {
			var file bytes.Buffer
			packer := must(gzip.NewWriterLevel(&file, gzip.BestCompression))
			check(t, gob.NewEncoder(packer).Encode(replies))
			check(t, packer.Close())
			check(t, os.WriteFile(path, file.Bytes(), 0o600))
		})
	}
	ask := live(t, engine)
	return func(o order) reply {
		r := ask(o)
		r.OrderSum = sum(o)
		replies = append(replies, r)
		return r
	}
}

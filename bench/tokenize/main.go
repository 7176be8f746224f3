// Command tokenize is the Go half of bench/tokenize/run. It takes a tokenizer's
// folder, reads chats from standard input, and prints how long each took.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/warmpath/warmpath/internal/prompt"
	"github.com/warmpath/warmpath/internal/prompt/tokenizer"
)

// A chat is one request body, and the body of the turn before it.
type chat struct {
	Body, Earlier string
	// IDs are those that transformers computed for Body.
	IDs []uint32
}

// Times are the mean CPU seconds for a chat, garbage collection included.
type times struct {
	First  float64 `json:"first"`
	Cold   float64 `json:"cold"`
	Cached float64 `json:"cached"`
}

func main() {
	runtime.GOMAXPROCS(1)
	if err := run(os.Args[1:], os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "bench/tokenize:", err)
		os.Exit(1)
	}
}

func run(args []string, stdin io.Reader, stdout io.Writer) error {
	var chats []chat
	if len(args) != 1 || json.NewDecoder(stdin).Decode(&chats) != nil || len(chats) < 2 {
		return errors.New("start this through bench/tokenize/run")
	}
	var result times
	encoder, err := load(args[0])
	if err != nil {
		return err
	}
	if result.First, err = measure(encoder, chats[:1]); err != nil {
		return err
	}
	if result.Cold, err = measure(encoder, chats[1:]); err != nil {
		return err
	}

	// A second tokenizer has not seen the last turns.
	if encoder, err = load(args[0]); err != nil {
		return err
	}
	for _, c := range chats {
		if _, err := encoder.Encode(prompt.Chat, []byte(c.Earlier)); err != nil {
			return err
		}
	}
	if result.Cached, err = measure(encoder, chats[1:]); err != nil {
		return err
	}
	return json.NewEncoder(stdout).Encode(result)
}

func load(dir string) (*prompt.Encoder, error) {
	tok, err := tokenizer.Load(dir, tokenizer.Options{})
	if err != nil {
		return nil, err
	}
	// Loading leaves garbage that is no chat's cost.
	defer runtime.GC()
	return prompt.NewEncoder(tok, dir, prompt.Rendering{})
}

func measure(encoder *prompt.Encoder, chats []chat) (seconds float64, err error) {
	var total time.Duration
	for _, c := range chats {
		body := []byte(c.Body)
		start := cpuTime()
		ids, err := encoder.Encode(prompt.Chat, body)
		total += cpuTime() - start
		if err != nil {
			return 0, err
		}
		if !slices.Equal(ids, c.IDs) {
			return 0, errors.New("the ids differ from those of transformers; run conformance/run")
		}
	}
	return total.Seconds() / float64(len(chats)), nil
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only on bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

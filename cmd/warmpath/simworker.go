package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"

	"github.com/warmpath/warmpath/internal/flags"
	"github.com/warmpath/warmpath/internal/sim"
	"github.com/warmpath/warmpath/internal/sim/worker"
)

// simWorkerConfig is sim-worker's flags. Those that SGLang has are spelled its way.
type simWorkerConfig struct {
	host          string
	port          int
	tokenizerPath string
	worker        worker.Options
}

func parseSimWorker(args []string, stdout io.Writer) (simWorkerConfig, error) {
	const minTokens, maxTokens = 16, 1 << 30
	c := simWorkerConfig{host: "127.0.0.1", port: 30000, worker: worker.Options{
		Model:          sim.DefaultModel(),
		ModelName:      worker.DefaultModelName,
		ContextTokens:  worker.DefaultContextTokens,
		Speed:          1,
		StreamInterval: 1,
	}}
	model, cacheReport := &c.worker.Model, true

	fs := flags.New("warmpath sim-worker", "Serve a simulated model over SGLang's HTTP API, with no GPU and no download. "+
		"It queues, caches and evicts as SGLang does, and takes the time of a 32B model on two H100s. Its answers are random words.")
	fs.Group("Serving")
	fs.String(&c.host, "host", "Address to listen on").Placeholder("HOST")
	fs.Int(&c.port, "port", "Port to listen on; 0 picks a free one").Range(0, 65535)
	fs.String(&c.worker.ModelName, "served-model-name", "Model name to report").Placeholder("NAME")
	fs.String(&c.tokenizerPath, "tokenizer-path", "Folder with a real tokenizer.json and chat template").Placeholder("DIR").DefaultText("a built-in one")
	fs.Bool(&cacheReport, "enable-cache-report", "Report cached tokens in OpenAI usage; on unless given as --enable-cache-report=false")
	fs.Int(&c.worker.StreamInterval, "stream-interval", "Tokens in each chunk of a stream; more saves CPU").Range(1, maxTokens)
	fs.Group("Engine")
	fs.Float(&c.worker.Speed, "speed", "Run this many times faster than the model").Range(worker.MinSpeed, worker.MaxSpeed)
	fs.Int(&model.PoolTokens, "max-total-tokens", "Tokens that running requests and the cache share").Range(minTokens, maxTokens)
	fs.Int(&c.worker.ContextTokens, "context-length", "Most tokens in a prompt plus its output").Range(minTokens, maxTokens)
	fs.Int(&model.ChunkTokens, "chunked-prefill-size", "Most prompt tokens computed in one batch").Range(1, maxTokens)
	fs.Int(&model.MaxRunning, "max-running-requests", "Most requests served at once").Positive()
	fs.Int(&model.MaxQueued, "max-queued-requests", "Most requests that wait; one more gets 503").Positive()
	if err := fs.Parse(args, stdout); err != nil {
		return c, err
	}
	c.worker.NoCacheReport = !cacheReport
	return c, nil
}

func runSimWorker(ctx context.Context, args []string, _ io.Reader, stdout, _ io.Writer) (err error) {
	c, err := parseSimWorker(args, stdout)
	if err != nil {
		return err
	}
	if c.tokenizerPath == "" {
		c.worker.Vocabulary, err = worker.BuiltinVocabulary()
	} else if c.worker.Vocabulary, err = worker.LoadVocabulary(c.tokenizerPath); err != nil {
		err = fmt.Errorf("--tokenizer-path: %w, or leave the flag out for the built-in tokenizer", err)
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.worker.Vocabulary.Close()) }()

	w, err := worker.New(c.worker)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(strings.Trim(c.host, "[]"), strconv.Itoa(c.port)))
	if err != nil {
		return fmt.Errorf("%w; choose another --host or --port", err)
	}
	fmt.Fprintf(stdout, "Simulated worker listening on http://%s\n", listener.Addr())
	return w.Serve(ctx, listener)
}

// Package simworker is "warmpath sim-worker", which serves simulated workers.
package simworker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/warmpath/warmpath/internal/cli/engineflags"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/lab/calibrate"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
	"github.com/warmpath/warmpath/internal/lab/worker"
)

const maxWorkers, maxPort = 1024, 65535

// config is sim-worker's flags. Those that SGLang has are spelled its way.
type config struct {
	host          string
	port          int
	workers       int
	modelPath     string
	scheduling    engineflags.Scheduling
	tokenizerPath string
	worker        worker.Options
	events        *eventSockets // may be nil
	// notes are printed at start-up.
	notes []string
}

func parseFlags(args []string, stdout io.Writer) (config, error) {
	const minTokens, maxTokens = 16, 1 << 30
	c := config{host: "127.0.0.1", port: 30000, workers: 1, worker: worker.Options{
		Model:          enginemodel.DefaultModel(),
		ModelName:      worker.DefaultModelName,
		ContextTokens:  worker.DefaultContextTokens,
		Speed:          1,
		StreamInterval: 1,
	}}
	model, cacheReport := &c.worker.Model, true
	eventsConfig, eventsEncoding := "", "maps"

	fs := flags.New("warmpath sim-worker", "Serve a simulated model over SGLang's HTTP API, with no GPU and no download. "+
		"It queues, caches and evicts as SGLang does, and takes the time of a 32B model on two H100s. Its answers are random words.")
	fs.Group("Serving")
	fs.String(&c.host, "host", "Address to listen on").Placeholder("HOST")
	fs.Int(&c.port, "port", "Port to listen on; 0 picks a free one").Range(0, maxPort)
	fs.Int(&c.workers, "workers", "Serve this many workers, on --port and the ports after it; they share one tokenizer").Range(1, maxWorkers)
	fs.String(&c.worker.ModelName, "served-model-name", "Model name to report").Placeholder("NAME")
	fs.String(&c.tokenizerPath, "tokenizer-path", "Folder with a real tokenizer.json and chat template").Placeholder("DIR").DefaultText("a built-in one")
	fs.Bool(&cacheReport, "enable-cache-report", "Report cached tokens in OpenAI usage; on unless given as --enable-cache-report=false")
	fs.Int(&c.worker.StreamInterval, "stream-interval", "Tokens in each chunk of a stream; more saves CPU").Range(1, maxTokens)
	fs.Group("Cache events")
	fs.String(&eventsConfig, "kv-events-config", `Publish cache events, as in '{"publisher":"zmq","replay_endpoint":"tcp://*:5558"}'; * stands for --host`).
		Placeholder("JSON")
	fs.String(&eventsEncoding, "kv-events-encoding", "Spell events as SGLang does since 0.5.20 (maps) or did before (arrays)").OneOf("maps", "arrays")
	fs.Group("Engine")
	fs.String(&c.modelPath, "engine-model", "Speed and limits, which the flags below override: "+engineflags.ModelHelp).
		Placeholder("NAME|FILE").DefaultText(enginemodel.DefaultName)
	fs.Float(&c.worker.Speed, "speed", "Run this many times faster than the model").Range(worker.MinSpeed, worker.MaxSpeed)
	fs.Int(&model.PoolTokens, "max-total-tokens", "Tokens that running requests and the cache share").Range(minTokens, maxTokens)
	fs.Int(&c.worker.ContextTokens, "context-length", "Most tokens in a prompt plus its output").Range(minTokens, maxTokens)
	fs.Int(&model.ChunkTokens, "chunked-prefill-size", "Most prompt tokens computed in one batch").Range(1, maxTokens)
	fs.Int(&model.MaxRunning, "max-running-requests", "Most requests served at once").Positive()
	fs.Int(&model.MaxQueued, "max-queued-requests", "Most requests that wait; one more gets 503").Positive()
	c.scheduling.Declare(fs)
	if err := fs.Parse(args, stdout); err != nil {
		return c, err
	}
	c.worker.NoCacheReport = !cacheReport
	if c.port+c.workers-1 > maxPort {
		return c, flags.Usagef("%d workers from port %d would pass port %d; lower --port or --workers", c.workers, c.port, maxPort)
	}
	if eventsConfig != "" {
		if err := c.readEvents(eventsConfig, eventsEncoding); err != nil {
			return c, flags.Usagef("--kv-events-config: %v", err)
		}
	} else if fs.Given("kv-events-encoding") {
		c.notes = append(c.notes, "--kv-events-encoding has no effect without --kv-events-config.")
	}
	return c, c.readModel(fs)
}

// readModel takes from --engine-model all that no flag has set.
func (c *config) readModel(fs *flags.Set) error {
	model, err := calibrate.ReadModel(cmp.Or(c.modelPath, enginemodel.DefaultName))
	if err != nil {
		return fmt.Errorf("--engine-model: %w", err)
	}
	override := func(flag string, limit *int, given int) {
		if fs.Given(flag) {
			*limit = given
		}
	}
	override("max-total-tokens", &model.PoolTokens, c.worker.Model.PoolTokens)
	override("chunked-prefill-size", &model.ChunkTokens, c.worker.Model.ChunkTokens)
	override("max-running-requests", &model.MaxRunning, c.worker.Model.MaxRunning)
	override("max-queued-requests", &model.MaxQueued, c.worker.Model.MaxQueued)
	c.scheduling.Apply(fs, &model)
	c.worker.Model = model
	return nil
}

// Run is the subcommand, as a [command.Func].
func Run(ctx context.Context, args []string, _ io.Reader, stdout, stderr io.Writer) (err error) {
	c, err := parseFlags(args, stdout)
	if err != nil {
		return err
	}
	for _, note := range c.notes {
		fmt.Fprintln(stderr, note)
	}
	if c.tokenizerPath == "" {
		c.worker.Vocabulary, err = worker.BuiltinVocabulary()
	} else {
		c.worker.Vocabulary, err = worker.LoadVocabulary(c.tokenizerPath)
		if err != nil {
			err = fmt.Errorf("--tokenizer-path: %w, or leave the flag out for the built-in tokenizer", err)
		}
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.worker.Vocabulary.Close()) }()

	return c.serve(ctx, stdout)
}

// serve announces the workers only once every one has its port.
func (c *config) serve(ctx context.Context, stdout io.Writer) (err error) {
	workers, listeners := make([]*worker.Worker, c.workers), make([]net.Listener, c.workers)
	var announcement strings.Builder
	for i := range workers {
		c.worker.Events = c.events.optionsFor(i)
		workers[i], err = worker.New(c.worker)
		if errors.As(err, new(*net.OpError)) {
			return fmt.Errorf("%w; choose another --host, or other endpoints in --kv-events-config", err)
		} else if err != nil {
			return err
		}
		defer workers[i].Close()
		port := c.port
		if port != 0 {
			port += i
		}
		listeners[i], err = net.Listen("tcp", net.JoinHostPort(strings.Trim(c.host, "[]"), strconv.Itoa(port)))
		if err != nil {
			return fmt.Errorf("%w; choose another --host or --port", err)
		}
		defer listeners[i].Close()
		fmt.Fprintf(&announcement, "Simulated worker listening on http://%s%s\n", listeners[i].Addr(), describeEvents(workers[i]))
	}
	fmt.Fprintln(stdout, announcement.String()+"Ctrl-C stops it.")
	group, ctx := errgroup.WithContext(ctx)
	for i, w := range workers {
		group.Go(func() error { return w.Serve(ctx, listeners[i]) })
	}
	return group.Wait()
}

package simworker

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net"
	"strconv"
	"strings"

	"github.com/warmpath/warmpath/internal/cachefeed"
	"github.com/warmpath/warmpath/internal/lab/worker"
)

// kvEventsConfig is the JSON of SGLang's --kv-events-config.
type kvEventsConfig struct {
	Publisher      string `json:"publisher"`
	Endpoint       string `json:"endpoint"`
	Bind           *bool  `json:"bind"`
	ReplayEndpoint string `json:"replay_endpoint"`
	BufferSteps    int    `json:"buffer_steps"`
	HighWaterMark  int    `json:"hwm"`
	MaxQueueSize   *int   `json:"max_queue_size"`
	Topic          string `json:"topic"`
	Format         string `json:"format"`
}

// eventSockets is where the workers of one process publish.
type eventSockets struct {
	options      worker.EventOptions
	live, replay endpoint
	// portStep is how far one worker's ports are from the last one's.
	portStep int
}

type endpoint struct {
	host string
	port int
}

// readEvents leaves c.events nil if none are to be published.
func (c *config) readEvents(text, encoding string) error {
	config := kvEventsConfig{Publisher: "null", Endpoint: "tcp://*:5557", BufferSteps: 10_000, HighWaterMark: 100_000, Format: "default"}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&config); err != nil {
		return fmt.Errorf(`%w; write it like '{"publisher":"zmq","replay_endpoint":"tcp://*:5558"}'`, err)
	}
	switch {
	case !json.Valid([]byte(text)):
		return errors.New("something follows the JSON object; remove it")
	case config.Publisher == "null":
		c.notes = append(c.notes, `--kv-events-config has no effect without "publisher":"zmq".`)
		return nil
	case config.Publisher != "zmq":
		return fmt.Errorf(`the publisher %q is not known; write "zmq"`, config.Publisher)
	case config.Format != "default":
		return fmt.Errorf(`the format %q is not simulated; leave "format" out`, config.Format)
	case config.BufferSteps < 1 || config.HighWaterMark < 0:
		return errors.New(`"buffer_steps" must be at least 1, and "hwm" at least 0`)
	case !config.binds():
		return fmt.Errorf(`SGLang would connect out to %q, which is not simulated; write tcp://*:PORT, or add "bind":true`, config.Endpoint)
	case config.MaxQueueSize != nil:
		c.notes = append(c.notes, `"max_queue_size" in --kv-events-config has no effect: a simulated worker queues only for each subscriber ("hwm").`)
	}
	c.events = &eventSockets{options: worker.EventOptions{Topic: config.Topic, BufferBatches: config.BufferSteps, MaxQueued: config.HighWaterMark}}
	if config.HighWaterMark == 0 { // no limit, to ZeroMQ
		c.events.options.MaxQueued = math.MaxInt
	}
	if encoding == "arrays" {
		c.events.options.Encoding = cachefeed.Arrays
	}
	return c.events.assignPorts(config, strings.Trim(c.host, "[]"), c.workers)
}

// binds reports whether SGLang would listen on the endpoint, and not connect to it.
func (c kvEventsConfig) binds() bool {
	if c.Bind != nil {
		return *c.Bind
	}
	return !strings.HasPrefix(c.Endpoint, "tcp://") ||
		strings.Contains(c.Endpoint, "*") || strings.Contains(c.Endpoint, "::") || strings.Contains(c.Endpoint, "0.0.0.0")
}

// assignPorts keeps the workers' live ports apart from their replay ports.
func (e *eventSockets) assignPorts(config kvEventsConfig, host string, workers int) (err error) {
	e.live, err = parseEndpoint(config.Endpoint, host)
	if err != nil {
		return err
	}
	if config.ReplayEndpoint != "" {
		e.replay, err = parseEndpoint(config.ReplayEndpoint, host)
		if err != nil {
			return err
		}
		e.options.ReplayAddress = e.replay.address(0)
	}
	e.portStep = 1
	low, high := min(e.live.port, e.replay.port), max(e.live.port, e.replay.port)
	if low != 0 && high-low < workers {
		e.portStep = high - low + 1
	}
	switch {
	case low != 0 && low == high:
		return fmt.Errorf(`"endpoint" and "replay_endpoint" both have port %d; change one`, low)
	case high != 0 && high+e.portStep*(workers-1) > maxPort:
		return fmt.Errorf("%d workers from port %d would pass port %d; lower the ports or --workers", workers, high, maxPort)
	}
	return nil
}

// parseEndpoint reads * as host, not as every interface. Events hold prompts, so by
// default they must not be reachable from more places than the worker is.
func parseEndpoint(text, host string) (endpoint, error) {
	address, isTCP := strings.CutPrefix(text, "tcp://")
	named, digits, splitErr := net.SplitHostPort(address)
	port, portErr := strconv.ParseUint(digits, 10, 16)
	if !isTCP || splitErr != nil || portErr != nil || named == "" {
		return endpoint{}, fmt.Errorf("%q is not a TCP endpoint; write it like tcp://*:5557", text)
	}
	if named != "*" {
		host = named
	}
	return endpoint{host, int(port)}, nil
}

func (e endpoint) address(offset int) string {
	if e.port != 0 {
		e.port += offset
	}
	return net.JoinHostPort(e.host, strconv.Itoa(e.port))
}

// optionsFor returns nil if no events are published.
func (e *eventSockets) optionsFor(workerIndex int) *worker.EventOptions {
	if e == nil {
		return nil
	}
	options := e.options
	options.Address = e.live.address(workerIndex * e.portStep)
	if options.ReplayAddress != "" {
		options.ReplayAddress = e.replay.address(workerIndex * e.portStep)
	}
	return &options
}

// describeEvents finishes the line that announces w.
func describeEvents(w *worker.Worker) string {
	switch port, replayPort := w.EventPorts(); {
	case port == 0:
		return ""
	case replayPort == 0:
		return fmt.Sprintf(" (cache events on port %d)", port)
	default:
		return fmt.Sprintf(" (cache events on port %d, replay on %d)", port, replayPort)
	}
}

package overhead

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// targetMeasures are those for which warmpath has a target.
var targetMeasures = []measure{
	{name: "CPU per 1 KB chat", target: 0.6, sample: chats(1_000, 4000)},
	{name: "CPU per turn, chat growing to 90k tokens", target: 0.7, sample: traffic{chatAPI, 8, growingChat(90_000, 60), false}.cpu},
	{name: "CPU per agent's turn, 30 tools and 80 results", target: 0.7, sample: traffic{chatAPI, 16, agentSession(openAIChat, 70, 89), true}.cpu},
	{name: "CPU per /generate, 16,000 ids and 2,000 log probabilities", target: 0.5, sample: traffic{generateAPI(2000), 320, rollout(16_000), false}.cpu},
	{name: "CPU per new document of 12,000 tokens", target: 1.5, sample: chats(12_000*bytesPerToken, 480)},
	{name: "CPU per event, 400 streams at 50/s", target: 0.95, sample: events(400, 50)},
}

var otherMeasures = []measure{
	{name: "CPU per 1 KB chat, 80 workers", workers: 80, sample: chats(1_000, 4000)},
	{name: "CPU per event, 4,000 streams at 5/s", fresh: true, sample: events(4000, 5)},
	{name: "Memory per stream, 500 open", unit: "KB", fresh: true, sample: memory(500)},
	{name: "Memory per stream, 5,000 open", unit: "KB", fresh: true, sample: memory(5000)},
}

func chats(size, count int) sampler { return traffic{chatAPI, count, chat(size), false}.cpu }

func events(streams, perSecond int) sampler {
	const seconds = 2
	return func(ctx context.Context, t *trial) (cost float64, _ error) {
		err := t.withStreams(ctx, streams, seconds*perSecond, time.Second/time.Duration(perSecond), func(flow func() error) (err error) {
			cost, err = t.cpuPer(streams*seconds*perSecond, flow)
			return err
		})
		return cost, err
	}
}

// memory is the growth of the resident set from an idle router that has served some requests.
func memory(streams int) sampler {
	return func(ctx context.Context, t *trial) (float64, error) {
		if _, err := chats(1000, 320)(ctx, t); err != nil {
			return 0, err
		}
		before, err := t.router.ResidentBytes()
		if err != nil {
			return 0, err
		}
		var after int
		err = t.withStreams(ctx, streams, 10, 200*time.Millisecond, func(flow func() error) (err error) {
			if err := flow(); err != nil {
				return err
			}
			after, err = t.router.ResidentBytes()
			return err
		})
		return float64(after-before) / 1000 / float64(streams), err
	}
}

// cpuPer returns the microseconds of the router's CPU for each unit of some work.
func (t *trial) cpuPer(units int, work func() error) (float64, error) {
	before, err := t.router.CPU()
	if err != nil {
		return 0, err
	}
	if err := work(); err != nil {
		return 0, err
	}
	after, err := t.router.CPU()
	return float64((after - before).Microseconds()) / float64(units), err
}

// withStreams opens the streams and calls during, which may call flow to have
// the events sent and received. It checks that every stream ends whole.
func (t *trial) withStreams(ctx context.Context, streams, events int, interval time.Duration, during func(flow func() error) error) error {
	script := &streamScript{start: make(chan struct{}), end: make(chan struct{}), events: events, interval: interval}
	t.workers.api.Store(&chatAPI)
	t.workers.script.Store(script)
	defer t.workers.script.Store(nil)
	var opened, received sync.WaitGroup
	var group errgroup.Group
	opening := make(chan struct{}, clients)
	for range streams {
		opened.Add(1)
		received.Add(1)
		body := chatBody(t.message("user", 1000), true)
		r := request{body, t.countTokens(chatAPI.route, body), 0}
		opening <- struct{}{}
		group.Go(func() error {
			markOpen, markReceived := sync.OnceFunc(func() { <-opening; opened.Done() }), sync.OnceFunc(received.Done)
			defer markOpen()
			defer markReceived()
			return t.post(ctx, t.router.URL+chatAPI.path, r, func(stream io.Reader) error {
				return readStream(stream, func(count int) {
					markOpen()
					if count > events {
						markReceived()
					}
				})
			})
		})
	}
	opened.Wait()
	start := sync.OnceFunc(func() { close(script.start) })
	err := during(func() error { start(); received.Wait(); return ctx.Err() })
	start()
	close(script.end)
	return errors.Join(err, group.Wait())
}

func readStream(stream io.Reader, onEvent func(count int)) error {
	count, whole := 0, false
	for lines := bufio.NewScanner(stream); lines.Scan(); {
		if bytes.HasPrefix(lines.Bytes(), []byte("data:")) {
			count++
			onEvent(count)
			whole = string(lines.Bytes()) == "data: [DONE]"
		}
	}
	if !whole {
		return errors.New("a stream was cut")
	}
	return nil
}

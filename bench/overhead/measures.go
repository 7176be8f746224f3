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

	"github.com/warmpath/warmpath/bench/harness"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

const clients = 16

var requestMeasures = []measure{
	{name: "CPU per 1 KB chat", unit: "µs", sample: chats(1_000, 4000)},
	{name: "CPU per 10 KB chat", unit: "µs", sample: chats(10_000, 1600)},
	{name: "CPU per 100 KB chat", unit: "µs", sample: chats(100_000, 320)},
	{name: "CPU per 1 KB chat, 80 workers", unit: "µs", workers: 80, sample: chats(1_000, 4000)},
	{name: "CPU per turn, chat growing to 90k tokens", unit: "µs", sample: growingChats(90_000, 60)},
}

var streamMeasures = []measure{
	{name: "CPU per event, 400 streams at 50/s", unit: "µs", sample: events(400, 50)},
	{name: "CPU per event, 4,000 streams at 5/s", unit: "µs", fresh: true, sample: events(4000, 5)},
	{name: "Memory per stream, 500 open", unit: "KB", fresh: true, sample: memory(500)},
	{name: "Memory per stream, 5,000 open", unit: "KB", fresh: true, sample: memory(5000)},
}

func chats(size, count int) sampler {
	return func(ctx context.Context, t *trial) (float64, error) {
		return t.playChats(ctx, count, func() string { return t.message("user", size) })
	}
}

func growingChats(tokens, turns int) sampler {
	turnBytes := tokens * bytesPerToken / turns
	return func(ctx context.Context, t *trial) (float64, error) {
		bodies := make([][][]byte, clients/2)
		for i := range bodies {
			history := t.message("system", 1000)
			for range turns {
				history += "," + t.message("user", turnBytes*4/5)
				bodies[i] = append(bodies[i], chatBody(history, false))
				history += "," + t.message("assistant", turnBytes/5)
			}
		}
		return t.play(ctx, bodies, len(bodies)*turns)
	}
}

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

func (t *trial) playChats(ctx context.Context, count int, messages func() string) (float64, error) {
	bodies := make([][][]byte, clients)
	for i := range count {
		bodies[i%clients] = append(bodies[i%clients], chatBody(messages(), false))
	}
	return t.play(ctx, bodies, count)
}

// play sends each client's bodies in turn, all clients at once, and returns the CPU for each request.
func (t *trial) play(ctx context.Context, bodies [][][]byte, requests int) (float64, error) {
	return t.cpuPer(requests, func() error {
		group, ctx := errgroup.WithContext(ctx)
		for _, own := range bodies {
			group.Go(func() error {
				for _, body := range own {
					if err := harness.Post(ctx, t.client, t.router.URL+replay.ChatPath, body, harness.Discard); err != nil {
						return err
					}
				}
				return nil
			})
		}
		return group.Wait()
	})
}

// withStreams opens the streams and calls during, which may call flow to have
// the events sent and received. It checks that every stream ends whole.
func (t *trial) withStreams(ctx context.Context, streams, events int, interval time.Duration, during func(flow func() error) error) error {
	script := &streamScript{start: make(chan struct{}), end: make(chan struct{}), events: events, interval: interval}
	t.workers.script.Store(script)
	defer t.workers.script.Store(nil)
	var opened, received sync.WaitGroup
	var group errgroup.Group
	opening := make(chan struct{}, clients)
	for range streams {
		opened.Add(1)
		received.Add(1)
		body := chatBody(t.message("user", 1000), true)
		opening <- struct{}{}
		group.Go(func() error {
			markOpen, markReceived := sync.OnceFunc(func() { <-opening; opened.Done() }), sync.OnceFunc(received.Done)
			defer markOpen()
			defer markReceived()
			return harness.Post(ctx, t.client, t.router.URL+replay.ChatPath, body, func(stream io.Reader) error {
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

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

func eventCost(streams, perSecond int) sampler {
	const seconds = 2
	return func(ctx context.Context, t *trial) error {
		return t.withStreams(ctx, streams, seconds*perSecond, time.Second/time.Duration(perSecond), func(flow func() error) error {
			return t.noteCPU("", streams*seconds*perSecond, flow)
		})
	}
}

// openStreams takes memory as the growth of the resident set from an idle router that has served some requests.
func openStreams(streams int) sampler {
	const events, interval = 8, 200 * time.Millisecond
	return func(ctx context.Context, t *trial) error {
		if err := t.play(ctx, chatAPI, t.smallChats(320, clients)); err != nil {
			return err
		}
		before, err := t.router.ResidentBytes()
		if err != nil {
			return err
		}
		return t.withStreams(ctx, streams, events, interval, func(flow func() error) error {
			if err := t.noteCPU("CPU per event, at 5/s each", streams*events, flow); err != nil {
				return err
			}
			after, err := t.router.ResidentBytes()
			t.note("memory per stream", "KB", float64(after-before)/1000/float64(streams))
			return err
		})
	}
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

//go:build linux

package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	clients = 16
	// The manual's prose comes to about this many bytes a token.
	bytesPerToken = 4
)

func measures(text prose) []measure {
	return []measure{
		{name: "CPU per 1 KB chat", unit: "µs", wholeAnswers: true, sample: text.chats(1_000, 4000)},
		{name: "CPU per 10 KB chat", unit: "µs", wholeAnswers: true, sample: text.chats(10_000, 1600)},
		{name: "CPU per 100 KB chat", unit: "µs", wholeAnswers: true, sample: text.chats(100_000, 320)},
		{name: "CPU per 1 KB chat, 80 workers", unit: "µs", workers: 80, wholeAnswers: true, sample: text.chats(1_000, 4000)},
		{name: "CPU per turn, chat growing to 90k tokens", unit: "µs", wholeAnswers: true, sample: text.growingChats(90_000, 60)},
		{name: "CPU per event, 400 streams at 50/s", unit: "µs", sample: text.events(400, 50)},
		{name: "CPU per event, 4,000 streams at 5/s", unit: "µs", fresh: true, sample: text.events(4000, 5)},
		{name: "Memory per stream, 500 open", unit: "KB", fresh: true, sample: text.memory(500)},
		{name: "Memory per stream, 5,000 open", unit: "KB", fresh: true, sample: text.memory(5000)},
	}
}

type sampler = func(context.Context, *process, *fleet) (float64, error)

// prose is the words of the project's manual.
type prose []string

func loadProse() (prose, error) {
	pages, _ := filepath.Glob("docs/*/*.md") // the pattern is valid
	var words prose
	for _, page := range pages {
		text, err := os.ReadFile(page)
		if err != nil {
			return nil, err
		}
		for line := range strings.Lines(string(text)) {
			if !strings.HasPrefix(line, "|") {
				words = append(words, strings.Fields(line)...)
			}
		}
	}
	if len(words) == 0 {
		return nil, errors.New("no text in docs/; run this from the repository's root")
	}
	return words, nil
}

// message is new text every time, so no router has seen it.
func (p prose) message(role string, size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(p[rand.IntN(len(p))] + " ")
	}
	content, _ := json.Marshal(text.String()) // every string can be encoded
	return fmt.Sprintf(`{"role":%q,"content":%s}`, role, content)
}

func chatBody(messages string, stream bool) []byte {
	return fmt.Appendf(nil, `{"model":"m","messages":[%s],"max_tokens":256,"stream":%t}`, messages, stream)
}

func (p *process) post(ctx context.Context, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, p.url+"/v1/chat/completions", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	reply, err := p.client.Do(request)
	if err == nil && reply.StatusCode != http.StatusOK {
		reply.Body.Close()
		return nil, errors.New(reply.Status)
	}
	return reply, err
}

// play sends each client's bodies in turn, all clients at once.
func (p *process) play(ctx context.Context, bodies [][][]byte) (float64, error) {
	return p.cpuPer(func() (sent int, _ error) {
		group, ctx := errgroup.WithContext(ctx)
		for _, own := range bodies {
			sent += len(own)
			group.Go(func() error {
				for _, body := range own {
					reply, err := p.post(ctx, body)
					if err != nil {
						return err
					}
					_, err = io.Copy(io.Discard, reply.Body)
					if reply.Body.Close(); err != nil {
						return err
					}
				}
				return nil
			})
		}
		return sent, group.Wait()
	})
}

func (p prose) chats(size, count int) sampler {
	return func(ctx context.Context, router *process, _ *fleet) (float64, error) {
		bodies := make([][][]byte, clients)
		for i := range count {
			bodies[i%clients] = append(bodies[i%clients], chatBody(p.message("user", size), false))
		}
		return router.play(ctx, bodies)
	}
}

func (p prose) growingChats(tokens, turns int) sampler {
	turnBytes := tokens * bytesPerToken / turns
	return func(ctx context.Context, router *process, _ *fleet) (float64, error) {
		bodies := make([][][]byte, clients/2)
		for i := range bodies {
			history := p.message("system", 1000)
			for range turns {
				history += "," + p.message("user", turnBytes*4/5)
				bodies[i] = append(bodies[i], chatBody(history, false))
				history += "," + p.message("assistant", turnBytes/5)
			}
		}
		return router.play(ctx, bodies)
	}
}

// withStreams opens the streams and calls during, which may call flow to have
// the show's events sent and received. It checks that every stream ends whole.
func (p prose) withStreams(ctx context.Context, router *process, workers *fleet, streams int, s *show, during func(flow func()) error) error {
	s.start, s.end = make(chan struct{}), make(chan struct{})
	workers.setShow(s)
	defer workers.setShow(nil)
	var opened, received sync.WaitGroup
	var group errgroup.Group
	opening := make(chan struct{}, clients)
	for range streams {
		opened.Add(1)
		received.Add(1)
		body := chatBody(p.message("user", 1000), true)
		opening <- struct{}{}
		group.Go(func() error {
			isOpen, hasAll := sync.OnceFunc(func() { <-opening; opened.Done() }), sync.OnceFunc(received.Done)
			defer isOpen()
			defer hasAll()
			return router.readStream(ctx, body, func(events int) {
				if isOpen(); events > s.events {
					hasAll()
				}
			})
		})
	}
	opened.Wait()
	start := sync.OnceFunc(func() { close(s.start) })
	err := during(func() { start(); received.Wait() })
	start()
	close(s.end)
	return errors.Join(err, group.Wait())
}

func (p *process) readStream(ctx context.Context, body []byte, onEvent func(events int)) error {
	reply, err := p.post(ctx, body)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	events, whole := 0, false
	for lines := bufio.NewScanner(reply.Body); lines.Scan(); {
		if bytes.HasPrefix(lines.Bytes(), []byte("data:")) {
			events++
			onEvent(events)
			whole = string(lines.Bytes()) == "data: [DONE]"
		}
	}
	if !whole {
		return errors.New("a stream was cut")
	}
	return nil
}

func (p prose) events(streams, perSecond int) sampler {
	const seconds = 2
	return func(ctx context.Context, router *process, workers *fleet) (cost float64, _ error) {
		s := &show{events: seconds * perSecond, interval: time.Second / time.Duration(perSecond)}
		err := p.withStreams(ctx, router, workers, streams, s, func(flow func()) (err error) {
			cost, err = router.cpuPer(func() (int, error) {
				flow()
				return streams * s.events, nil
			})
			return err
		})
		return cost, err
	}
}

// memory is the growth of the resident set from an idle router that has served some requests.
func (p prose) memory(streams int) sampler {
	return func(ctx context.Context, router *process, workers *fleet) (float64, error) {
		if _, err := p.chats(1000, 320)(ctx, router, workers); err != nil {
			return 0, err
		}
		before, err := router.residentBytes()
		if err != nil {
			return 0, err
		}
		var after int
		err = p.withStreams(ctx, router, workers, streams, &show{events: 10, interval: 200 * time.Millisecond}, func(flow func()) (err error) {
			flow()
			after, err = router.residentBytes()
			return err
		})
		return float64(after-before) / 1000 / float64(streams), err
	}
}

//go:build linux

package main

import (
	"context"
	"net"
	"strconv"
	"sync"

	"github.com/warmpath/warmpath/internal/lab/worker"
)

// simulatedWorkers is a fleet that this process serves.
type simulatedWorkers struct {
	urls []string
	// eventFlags tell vllm-router where the cache events are, if there are any.
	eventFlags []string

	cancel  context.CancelFunc
	serving sync.WaitGroup
}

func startFleet(vocabulary *worker.Vocabulary, speed float64, publishEvents bool) (*simulatedWorkers, error) {
	ctx, cancel := context.WithCancel(context.Background())
	f := &simulatedWorkers{cancel: cancel}
	if publishEvents {
		f.eventFlags = []string{"--kv-event-model", worker.DefaultModelName, "--kv-event-block-size", strconv.Itoa(eventBlockTokens)}
	}
	for range workers {
		if err := f.add(ctx, worker.Options{Vocabulary: vocabulary, Speed: speed, StreamInterval: streamInterval}, publishEvents); err != nil {
			f.stop()
			return nil, err
		}
	}
	return f, nil
}

func (f *simulatedWorkers) add(ctx context.Context, options worker.Options, publishEvents bool) error {
	listener, err := listen(ctx)
	if err != nil {
		return err
	}
	url := "http://" + listener.Addr().String()
	if publishEvents {
		eventListener, err := listen(ctx)
		if err != nil {
			return err
		}
		p := newPublisher()
		options.Observer = newCacheMirror(p.publish)
		f.serving.Go(func() { p.socket.Serve(ctx, eventListener) })
		f.eventFlags = append(f.eventFlags, "--kv-event-source", url+"=tcp://"+eventListener.Addr().String())
	}
	w, err := worker.New(options)
	if err != nil {
		return err
	}
	f.urls = append(f.urls, url)
	f.serving.Go(func() { _ = w.Serve(ctx, listener) }) // a failure shows as failed requests
	return nil
}

func (f *simulatedWorkers) stop() {
	f.cancel()
	f.serving.Wait()
}

// listen takes a loopback port until ctx ends.
func listen(ctx context.Context) (net.Listener, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err == nil {
		context.AfterFunc(ctx, func() { _ = listener.Close() }) // it may be closed already
	}
	return listener, err
}

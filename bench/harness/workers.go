package harness

import (
	"context"
	"net"
	"sync"
)

// A Worker answers on a listener until ctx ends.
type Worker interface {
	Serve(context.Context, net.Listener) error
}

// ServeWorkers gives each worker a loopback port. stop ends them all, and waits.
func ServeWorkers(ctx context.Context, workers []Worker) (urls []string, stop func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	var serving sync.WaitGroup
	stop = func() {
		cancel()
		serving.Wait()
	}
	for _, worker := range workers {
		listener, err := net.Listen("tcp", anyPort)
		if err != nil {
			stop()
			return nil, nil, err
		}
		urls = append(urls, "http://"+listener.Addr().String())
		serving.Go(func() { _ = worker.Serve(ctx, listener) }) // a failure shows as failed requests
	}
	return urls, stop, nil
}

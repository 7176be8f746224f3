package overhead

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/valyala/fasthttp"
	"golang.org/x/sync/errgroup"
)

const (
	clients        = 16
	requestTimeout = 2 * time.Minute
)

var errNoRoute = errors.New("no route")

// traffic is what one round sends.
type traffic struct {
	api
	conversations int
	write         func(writer) conversation
	// resumed leaves each first turn untimed. It stands for the turns before it.
	resumed bool
}

// A request is a body, with the tokens that an engine would report for it.
type request struct {
	body           []byte
	prompt, cached int
}

// cpu notes the router's CPU for each request.
func (tr traffic) cpu(ctx context.Context, t *trial) error {
	// Ask without a body, since a router may hang up on a long one before its 404 can be read.
	t.workers.api.Store(&tr.api) // for a router that passes the question on
	var probe fasthttp.Request
	probe.SetRequestURI(t.router.URL + tr.path)
	if err := t.do(&probe, new(fasthttp.Response)); errors.Is(err, errNoRoute) {
		return err
	}
	if t.requests == nil {
		t.requests = tr.requests(t)
	}
	openings, timed, count := make([][]request, clients), make([][]request, clients), 0
	for i, turns := range t.requests {
		if tr.resumed {
			openings[i%clients], turns = append(openings[i%clients], turns[0]), turns[1:]
		}
		timed[i%clients], count = append(timed[i%clients], turns...), count+len(turns)
	}
	if err := t.play(ctx, tr.api, openings); err != nil {
		return err
	}
	return t.noteCPU("", count, func() error { return t.play(ctx, tr.api, timed) })
}

// requests counts every body's tokens, since warmpath stops trusting its own ids on a worker that counts otherwise.
func (tr traffic) requests(t *trial) [][]request {
	all := make([][]request, tr.conversations)
	for i := range all {
		cached := 0
		for _, body := range tr.write(t.writer) {
			tokens := t.countTokens(tr.route, body)
			all[i], cached = append(all[i], request{body, tokens, cached}), tokens
		}
	}
	return all
}

// smallChats deals 1 KB chats to the senders.
func (t *trial) smallChats(count, senders int) [][]request {
	return slices.Collect(slices.Chunk(slices.Concat(traffic{chatAPI, count, chat(1000), false}.requests(t)...), (count+senders-1)/senders))
}

// play sends each client's requests in turn, all clients at once.
func (t *trial) play(ctx context.Context, a api, requests [][]request) error {
	t.workers.api.Store(&a)
	group, ctx := errgroup.WithContext(ctx)
	for _, own := range requests {
		group.Go(func() error {
			for _, r := range own {
				if err := t.post(ctx, t.router.URL+a.path, r, nil); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// post has read take the reply as it comes, unless read is nil.
func (t *trial) post(ctx context.Context, url string, r request, read func(io.Reader) error) error {
	out, reply := fasthttp.AcquireRequest(), fasthttp.AcquireResponse()
	defer fasthttp.ReleaseRequest(out)
	defer fasthttp.ReleaseResponse(reply)
	out.SetRequestURI(url)
	out.Header.SetMethod(http.MethodPost)
	out.Header.SetContentType("application/json")
	out.Header.Set(promptHeader, strconv.Itoa(r.prompt))
	out.Header.Set(cachedHeader, strconv.Itoa(r.cached))
	out.SetBodyRaw(r.body)
	reply.StreamBody = read != nil
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := t.do(out, reply); err != nil || read == nil {
		return err
	}
	return read(reply.BodyStream())
}

func (t *trial) do(out *fasthttp.Request, reply *fasthttp.Response) error {
	if err := t.client.DoTimeout(out, reply, requestTimeout); err != nil {
		return err
	}
	switch reply.StatusCode() {
	case http.StatusOK:
		return nil
	case http.StatusNotFound:
		return fmt.Errorf("%w for %s", errNoRoute, out.URI().Path())
	}
	return fmt.Errorf("status %d: %.300s", reply.StatusCode(), reply.Body())
}

package overhead

import (
	"context"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/internal/base/wait"
)

// operatorPages reads what an operator watches, once the workers have served, and then leaves the router alone.
func operatorPages(ctx context.Context, t *trial) error {
	const idleTime = 3 * time.Second
	count := 2 * t.workers.workers
	chats := t.smallChats(count, clients)
	if err := t.noteCPU("CPU per 1 KB chat", count, func() error { return t.play(ctx, chatAPI, chats) }); err != nil {
		return err
	}
	for _, path := range []string{"/metrics", "/workers", "/warmpath/overview"} {
		if err := t.readPage(path); err != nil {
			return err
		}
	}
	cpu, wall, err := t.timed(func() error { return wait.Sleep(ctx, idleTime) })
	t.note("idle", "% of a core", 100*cpu.Seconds()/wall.Seconds())
	return err
}

// readPage accepts gzip, as Prometheus and browsers do, and notes the size unpacked.
func (t *trial) readPage(path string) error {
	var out fasthttp.Request
	var reply fasthttp.Response
	out.SetRequestURI(t.router.URL + path)
	out.Header.Set("Accept-Encoding", "gzip")
	cpu, wall, err := t.timed(func() error { return t.do(&out, &reply) })
	if err != nil {
		return err
	}
	page, err := reply.BodyUncompressed()
	t.note(path+" takes", "ms", 1000*wall.Seconds())
	t.note(path+", CPU", "ms", 1000*cpu.Seconds())
	t.note(path+" holds", "KB", float64(len(page))/1000)
	return err
}

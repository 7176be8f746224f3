package overhead

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http/httputil"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/warmpath/warmpath/bench/harness"
)

// The client tells a mock in these headers what an engine would have counted.
// A router that does not pass them on has no use for the counts.
const promptHeader, cachedHeader = "X-Mock-Prompt-Tokens", "X-Mock-Cached-Tokens"

const (
	replyHead  = "HTTP/1.1 200 OK\r\ndate: Fri, 25 Dec 2026 10:21:02 GMT\r\nserver: uvicorn\r\n"
	streamHead = replyHead + "content-type: text/event-stream; charset=utf-8\r\ntransfer-encoding: chunked\r\n\r\n"
	notFound   = "HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n"
	idleLoads  = `{"timestamp":"2026-12-25T10:21:02.412637+00:00","version":"1.0.1","num_accelerators":1,"process_start_time":1798190000.25,"loads":[{"dp_rank":0,` +
		`"num_running_reqs":0,"num_waiting_reqs":0,"num_waiting_uncached_tokens":0,"num_unreceived_reqs":0,"num_used_tokens":0,"num_total_tokens":0,` +
		`"max_total_num_tokens":307000,"max_running_requests":4096,"token_usage":0.0,"gen_throughput":0.0}]}`
)

// A fleet says what the workers are. The zero value is 8 that generate text.
type fleet struct {
	workers                     int
	readsImages, embeds, paired bool
}

func (f fleet) role(worker int) string {
	if !f.paired {
		return "null"
	}
	return []string{"prefill", "decode"}[worker%2]
}

// mockWorkers do no work, and speak HTTP on bare sockets, since they run on the
// cores that are being measured. Simulated workers would tokenize every prompt there.
type mockWorkers struct {
	fleet
	tokenizer string
	// api is the one route of inference that is served.
	api    atomic.Pointer[api]
	script atomic.Pointer[streamScript]
}

// A streamScript has each stream send one event, wait for start, send more
// events at the interval, and wait for end.
type streamScript struct {
	start, end chan struct{}
	events     int
	interval   time.Duration
	streams    atomic.Int64
}

func newMockWorkers(f fleet, tokenizer string) *mockWorkers {
	f.workers = cmp.Or(f.workers, 8)
	return &mockWorkers{fleet: f, tokenizer: tokenizer}
}

type mockWorker struct {
	*mockWorkers
	// pages answer what routers ask a worker about itself.
	pages map[string]string
}

func (m *mockWorkers) each() (workers []harness.Worker) {
	for i := range m.workers {
		// sglang_router would ask Hugging Face for a model_path that is not a file.
		info := fmt.Sprintf(`{"version":"1.0.1","model_path":"/dev/null","served_model_name":"m","tokenizer_path":%q,"is_generation":%t,`+
			`"has_image_understanding":%t,"disaggregation_mode":%q,"disaggregation_bootstrap_port":8998,`+
			`"max_total_num_tokens":307000,"dp_size":1,"enable_cache_report":true,"random_seed":1}`, m.tokenizer, !m.embeds, m.readsImages, m.role(i))
		workers = append(workers, mockWorker{m, map[string]string{
			"/health": "{}", "/server_info": info, "/model_info": info, "/get_server_info": info, "/get_model_info": info, "/v1/loads?include=core": idleLoads,
		}})
	}
	return workers
}

func (m mockWorker) Serve(ctx context.Context, listener net.Listener) error {
	var connections sync.WaitGroup
	defer connections.Wait()
	context.AfterFunc(ctx, func() { listener.Close() })
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		connections.Go(func() {
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { conn.Close() })()
			_ = m.converse(conn) // a failure shows as a failed request
		})
	}
}

func (m mockWorker) converse(conn net.Conn) error {
	in := bufio.NewReaderSize(conn, 16<<10)
	var request fasthttp.RequestHeader
	var body, out []byte
	for {
		if err := request.Read(in); err != nil {
			return err
		}
		if err := discardBody(in, request.ContentLength()); err != nil {
			return err
		}
		switch served, script := m.api.Load(), m.script.Load(); {
		case served == nil || string(request.RequestURI()) != served.path:
			body = append(body[:0], m.pages[string(request.RequestURI())]...)
		case script == nil:
			body = withCounts(body[:0], served.reply, &request)
		default:
			if err := script.play(conn, m.workers, withCounts(nil, streamEnd, &request)); err != nil {
				return err
			}
			continue
		}
		out = append(fmt.Appendf(out[:0], replyHead+"content-length: %d\r\ncontent-type: application/json\r\n\r\n", len(body)), body...)
		if len(body) == 0 {
			out = append(out[:0], notFound...)
		}
		if _, err := conn.Write(out); err != nil {
			return err
		}
	}
}

func discardBody(in *bufio.Reader, length int) (err error) {
	const chunked = -1
	if length == chunked {
		if _, err := io.Copy(io.Discard, httputil.NewChunkedReader(in)); err != nil {
			return err
		}
		length = len("\r\n")
	}
	_, err = in.Discard(max(length, 0))
	return err
}

// withCounts appends a reply, with the request's counts in place of the marks.
func withCounts(out []byte, reply string, request *fasthttp.RequestHeader) []byte {
	prompt, _ := strconv.Atoi(string(request.Peek(promptHeader))) // zero without the header
	cached, _ := strconv.Atoi(string(request.Peek(cachedHeader)))
	counts := [...]struct {
		mark   string
		tokens int
	}{{"<prompt>", prompt}, {"<cached>", cached}, {"<uncached>", prompt - cached}}
	for {
		at := strings.IndexByte(reply, '<')
		if at < 0 {
			return append(out, reply...)
		}
		out, reply = append(out, reply[:at+1]...), reply[at+1:]
		for _, c := range counts {
			if rest, found := strings.CutPrefix(reply, c.mark[1:]); found {
				out, reply = strconv.AppendInt(out[:len(out)-1], int64(c.tokens), 10), rest
			}
		}
	}
}

func chunk(data []byte) []byte { return fmt.Appendf(nil, "%x\r\n%s\r\n", len(data), data) }

var eventChunk = chunk([]byte(event))

func (s *streamScript) play(conn net.Conn, workers int, end []byte) error {
	// A worker sends one step's tokens together, and the workers are out of step.
	phase := s.interval * time.Duration(int(s.streams.Add(1))%workers) / time.Duration(workers)
	if _, err := conn.Write(append([]byte(streamHead), eventChunk...)); err != nil {
		return err
	}
	<-s.start
	next := time.Now().Add(phase)
	for range s.events {
		next = next.Add(s.interval)
		time.Sleep(time.Until(next))
		if _, err := conn.Write(eventChunk); err != nil {
			return err
		}
	}
	<-s.end
	_, err := conn.Write(bytes.Join([][]byte{chunk(end), chunk(nil)}, nil))
	return err
}

package router_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"
)

// A reply is all that a client got. Its err is set if the connection broke.
type reply struct {
	status int
	header http.Header
	body   string
	err    error
}

func readReply(response *http.Response, err error) reply {
	if err != nil {
		return reply{err: err}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return reply{response.StatusCode, response.Header, string(body), err}
}

func (got reply) is(t *testing.T, status int) reply {
	t.Helper()
	if got.err != nil || got.status != status {
		t.Fatalf("got status %d, error %v and body %.500q; want status %d", got.status, got.err, got.body, status)
	}
	return got
}

// isError checks the whole shape of an error that the router gives in its own name.
func (got reply) isError(t *testing.T, status int, code string) (message string) {
	t.Helper()
	got.is(t, status)
	var body struct {
		Error struct{ Message, Type, Code string }
	}
	if err := json.Unmarshal([]byte(got.body), &body); err != nil || body.Error.Message == "" {
		t.Fatalf("not an OpenAI error: %q", got.body)
	}
	equal(t, "error code", body.Error.Code, code)
	equal(t, "error type", body.Error.Type, http.StatusText(status))
	equal(t, "X-SMG-Error-Code", got.header.Get("X-SMG-Error-Code"), code)
	equal(t, "Content-Type", got.header.Get("Content-Type"), "application/json")
	lacks(t, "the error", got.body, "127.0.0.1")
	return body.Error.Message
}

func (got reply) promptTokens() int {
	return must(strconv.Atoi(got.header.Get("X-Warmpath-Prompt-Tokens")))
}

func (got reply) matchedTokens() int {
	return must(strconv.Atoi(got.header.Get("X-Warmpath-Matched-Tokens")))
}

// jsonAt returns the JSON under these keys and positions, with each object's keys sorted.
// Of two members with one name the last counts, as on a worker.
func jsonAt(text string, path ...any) string {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return "not JSON: " + text
	}
	for _, step := range path {
		members, _ := value.(map[string]any)
		elements, _ := value.([]any)
		if position, ok := step.(int); ok && position < len(elements) {
			value = elements[position]
		} else if value, ok = members[fmt.Sprint(step)]; !ok {
			return "absent"
		}
	}
	return string(must(json.Marshal(value)))
}

func contains(t *testing.T, what, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Errorf("%s lacks %q: %.1000q", what, part, text)
	}
}

func lacks(t *testing.T, what, text, part string) {
	t.Helper()
	if at := strings.Index(text, part); at >= 0 {
		t.Errorf("%s holds %q: %.1000q", what, part, text[max(0, at-300):])
	}
}

// newRequest takes headers as names and values in turn.
func newRequest(ctx context.Context, method, url, body string, headers ...string) *http.Request {
	request := must(http.NewRequestWithContext(ctx, method, url, strings.NewReader(body)))
	request.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	return request
}

func (r *rig) fetch(ctx context.Context, method, url, body string, headers ...string) reply {
	return readReply(r.client.Do(newRequest(ctx, method, url, body, headers...)))
}

func (r *rig) get(path string, headers ...string) reply {
	return r.fetch(context.Background(), http.MethodGet, r.url+path, "", headers...)
}

func (r *rig) post(path, body string, headers ...string) reply {
	return r.fetch(r.t.Context(), http.MethodPost, r.url+path, body, headers...)
}

// ask posts a request that must succeed.
func (r *rig) ask(path, body string, headers ...string) reply {
	r.t.Helper()
	return r.post(path, body, headers...).is(r.t, http.StatusOK)
}

// start posts in the background.
func (r *rig) start(path, body string, headers ...string) <-chan reply {
	done := make(chan reply, 1)
	go func() { done <- r.post(path, body, headers...) }()
	return done
}

// A wire is a client's connection, for tests that decide every byte and the moment of the close.
type wire struct {
	*net.TCPConn
	t      *testing.T
	reader *bufio.Reader
}

func (r *rig) dial() *wire {
	r.t.Helper()
	conn, err := net.Dial("tcp", r.address)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(2 * patience))
	return &wire{conn.(*net.TCPConn), r.t, bufio.NewReader(conn)}
}

// open sends a POST on a connection of its own.
func (r *rig) open(path, body string, headerLines ...string) *wire {
	r.t.Helper()
	return r.dial().send(rawPost(path, body, headerLines...))
}

func rawPost(path, body string, headerLines ...string) string {
	return rawHead("POST "+path+" HTTP/1.1", append(headerLines, fmt.Sprint("Content-Length: ", len(body)))...) + body
}

func rawHead(requestLine string, headerLines ...string) string {
	return strings.Join(append([]string{requestLine, "Host: router", "Content-Type: application/json"}, headerLines...), "\r\n") + "\r\n\r\n"
}

func (w *wire) send(text string) *wire {
	w.t.Helper()
	if _, err := io.WriteString(w, text); err != nil {
		w.t.Fatalf("sending: %v", err)
	}
	return w
}

func (w *wire) reply() reply {
	return readReply(http.ReadResponse(w.reader, nil))
}

func (w *wire) requireClosed() {
	w.t.Helper()
	if rest, err := io.ReadAll(w.reader); err != nil || len(rest) > 0 {
		w.t.Errorf("want a closed connection, got %.300q and the error %v", rest, err)
	}
}

// A stream is a reply that is read a part at a time.
type stream struct {
	*wire
	got  reply
	body *bufio.Reader
}

// stream waits for the reply's headers.
func (w *wire) stream() *stream {
	w.t.Helper()
	response, err := http.ReadResponse(w.reader, nil) //nolint:bodyclose // it goes with the connection
	if err != nil {
		w.t.Fatalf("reading the headers: %v", err)
	}
	return &stream{w, reply{status: response.StatusCode, header: response.Header}, bufio.NewReader(response.Body)}
}

// until reads up to a line that holds part.
func (s *stream) until(part string) *stream {
	s.t.Helper()
	for {
		line, err := s.body.ReadString('\n')
		if s.got.body += line; strings.Contains(line, part) {
			return s
		}
		if err != nil {
			s.t.Fatalf("the stream ended (%v) without %q: %.1000q", err, part, s.got.body)
		}
	}
}

// finish reads the rest, and returns the whole reply.
func (s *stream) finish() reply {
	rest, err := io.ReadAll(s.body)
	s.got.body, s.got.err = s.got.body+string(rest), err
	return s.got
}

package routertest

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

// A Reply is all that a client got. Its Err is set if the connection broke.
type Reply struct {
	Status int
	Header http.Header
	Body   string
	Err    error
}

// ReadReply takes the results of http.Client.Do, and reads the whole body.
func ReadReply(response *http.Response, err error) Reply {
	if err != nil {
		return Reply{Err: err}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return Reply{response.StatusCode, response.Header, string(body), err}
}

// Is ends the test unless the reply is complete and has this status.
func (got Reply) Is(t *testing.T, status int) Reply {
	t.Helper()
	if got.Err != nil || got.Status != status {
		t.Fatalf("got status %d, error %v and body %.500q; want status %d", got.Status, got.Err, got.Body, status)
	}
	return got
}

// IsError checks the whole shape of an error that the router gives in its own name.
func (got Reply) IsError(t *testing.T, status int, code string) (message string) {
	t.Helper()
	got.Is(t, status)
	var body struct {
		Error struct{ Message, Type, Code string }
	}
	if err := json.Unmarshal([]byte(got.Body), &body); err != nil || body.Error.Message == "" {
		t.Fatalf("not an OpenAI error: %q", got.Body)
	}
	Equal(t, "error code", body.Error.Code, code)
	Equal(t, "error type", body.Error.Type, http.StatusText(status))
	Equal(t, "X-SMG-Error-Code", got.Header.Get("X-SMG-Error-Code"), code)
	Equal(t, "Content-Type", got.Header.Get("Content-Type"), "application/json")
	Lacks(t, "the error", got.Body, "127.0.0.1")
	return body.Error.Message
}

// PromptTokens is the router's count. It needs Options.DebugHeaders.
func (got Reply) PromptTokens() int {
	return Must(strconv.Atoi(got.Header.Get("X-Warmpath-Prompt-Tokens")))
}

// MatchedTokens is the router's prediction. It needs Options.DebugHeaders.
func (got Reply) MatchedTokens() int {
	return Must(strconv.Atoi(got.Header.Get("X-Warmpath-Matched-Tokens")))
}

// NewRequest takes headers as names and values in turn.
func NewRequest(ctx context.Context, method, url, body string, headers ...string) *http.Request {
	request := Must(http.NewRequestWithContext(ctx, method, url, strings.NewReader(body)))
	request.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	return request
}

// Fetch sends a request to any URL. Here and below, headers are names and values in turn.
func (r *Rig) Fetch(ctx context.Context, method, url, body string, headers ...string) Reply {
	return ReadReply(r.Client.Do(NewRequest(ctx, method, url, body, headers...)))
}

// Get asks the router for a path.
func (r *Rig) Get(path string, headers ...string) Reply {
	return r.Fetch(context.Background(), http.MethodGet, r.URL+path, "", headers...)
}

// Post sends the router a body.
func (r *Rig) Post(path, body string, headers ...string) Reply {
	return r.Fetch(r.T.Context(), http.MethodPost, r.URL+path, body, headers...)
}

// Ask posts a request that must succeed.
func (r *Rig) Ask(path, body string, headers ...string) Reply {
	r.T.Helper()
	return r.Post(path, body, headers...).Is(r.T, http.StatusOK)
}

// Start posts in the background.
func (r *Rig) Start(path, body string, headers ...string) <-chan Reply {
	done := make(chan Reply, 1)
	go func() { done <- r.Post(path, body, headers...) }()
	return done
}

// A Wire is a client's connection, for tests that decide every byte and the moment of the close.
type Wire struct {
	net.Conn
	// TCPConn is the same, or nil on fake time.
	TCPConn *net.TCPConn
	T       *testing.T
	Reader  *bufio.Reader
}

// Dial opens a connection to the router, and closes it when the test ends.
func (r *Rig) Dial() *Wire {
	r.T.Helper()
	conn, err := r.dial(r.T.Context(), "tcp", r.Address)
	if err != nil {
		r.T.Fatal(err)
	}
	r.T.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(2 * Patience))
	socket, _ := conn.(*net.TCPConn)
	return &Wire{conn, socket, r.T, bufio.NewReader(conn)}
}

// Open sends a POST on a connection of its own.
func (r *Rig) Open(path, body string, headerLines ...string) *Wire {
	r.T.Helper()
	return r.Dial().Send(RawPost(path, body, headerLines...))
}

// RawPost spells a whole POST.
func RawPost(path, body string, headerLines ...string) string {
	return RawHead("POST "+path+" HTTP/1.1", append(headerLines, fmt.Sprint("Content-Length: ", len(body)))...) + body
}

// RawHead spells a request up to its body.
func RawHead(requestLine string, headerLines ...string) string {
	return strings.Join(append([]string{requestLine, "Host: router", "Content-Type: application/json"}, headerLines...), "\r\n") + "\r\n\r\n"
}

// Send writes text as it is.
func (w *Wire) Send(text string) *Wire {
	w.T.Helper()
	if _, err := io.WriteString(w, text); err != nil {
		w.T.Fatalf("sending: %v", err)
	}
	return w
}

// Reply reads one whole reply.
func (w *Wire) Reply() Reply {
	return ReadReply(http.ReadResponse(w.Reader, nil))
}

// RequireClosed checks that the router closes the connection and sends nothing more.
func (w *Wire) RequireClosed() {
	w.T.Helper()
	if rest, err := io.ReadAll(w.Reader); err != nil || len(rest) > 0 {
		w.T.Errorf("want a closed connection, got %.300q and the error %v", rest, err)
	}
}

// A Stream is a reply that is read a part at a time.
type Stream struct {
	*Wire
	Got  Reply
	body *bufio.Reader
}

// Stream waits for the reply's headers.
func (w *Wire) Stream() *Stream {
	w.T.Helper()
	response, err := http.ReadResponse(w.Reader, nil) //nolint:bodyclose // it goes with the connection
	if err != nil {
		w.T.Fatalf("reading the headers: %v", err)
	}
	return &Stream{w, Reply{Status: response.StatusCode, Header: response.Header}, bufio.NewReader(response.Body)}
}

// Until reads up to a line that holds part.
func (s *Stream) Until(part string) *Stream {
	s.T.Helper()
	for {
		line, err := s.body.ReadString('\n')
		s.Got.Body += line
		if strings.Contains(line, part) {
			return s
		}
		if err != nil {
			s.T.Fatalf("the stream ended (%v) without %q: %.1000q", err, part, s.Got.Body)
		}
	}
}

// Finish reads the rest, and returns the whole reply.
func (s *Stream) Finish() Reply {
	rest, err := io.ReadAll(s.body)
	s.Got.Body, s.Got.Err = s.Got.Body+string(rest), err
	return s.Got
}

package worker

import (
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

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// served is a worker on a loopback socket.
type served struct {
	t      testing.TB
	url    string
	client *http.Client
	stop   func()
	worker *Worker
}

func builtin(t testing.TB) *Vocabulary {
	t.Helper()
	vocabulary, err := BuiltinVocabulary()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := vocabulary.Close(); err != nil {
			t.Error(err)
		}
	})
	return vocabulary
}

// serve runs the worker at full speed unless options say otherwise.
func serve(t testing.TB, options Options) *served {
	t.Helper()
	options.Vocabulary = builtin(t)
	if options.Speed == 0 {
		options.Speed = MaxSpeed
	}
	w, err := New(options)
	if err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- w.Serve(ctx, listener) }()
	s := &served{t, "http://" + listener.Addr().String(), &http.Client{Transport: &http.Transport{}, Timeout: time.Minute}, stop, w}
	t.Cleanup(func() {
		stop()
		if err := <-done; err != nil {
			t.Errorf("Serve = %v", err)
		}
		s.client.CloseIdleConnections()
	})
	return s
}

// open posts body, or gets if there is none, and returns when the headers come.
func (s *served) open(ctx context.Context, path, body string) (*http.Response, error) {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	request, err := http.NewRequestWithContext(ctx, method, s.url+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	return s.client.Do(request)
}

func (s *served) call(path, body string) (status int, reply string) {
	s.t.Helper()
	response, err := s.open(s.t.Context(), path, body)
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	read, err := io.ReadAll(response.Body)
	if err != nil {
		s.t.Fatal(err)
	}
	return response.StatusCode, string(read)
}

func (s *served) json(path, body string) value {
	s.t.Helper()
	status, reply := s.call(path, body)
	if status != http.StatusOK {
		s.t.Fatalf("%s: %d %s", path, status, reply)
	}
	return parse(s.t, reply)
}

// hold keeps a request open until leave is called.
func (s *served) hold(path, body string) (leave func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	left := make(chan struct{})
	go func() {
		defer close(left)
		if response, err := s.open(ctx, path, body); err == nil {
			<-ctx.Done()
			response.Body.Close()
		}
	}()
	leave = func() { cancel(); <-left }
	s.t.Cleanup(leave)
	return leave
}

func (s *served) awaitLoad(what string, reached func(load value) bool) {
	s.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(2 * time.Millisecond) {
		load := s.json("/v1/loads?include=core", "").Get("loads", "0")
		if reached(load) {
			return
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("waiting for %s, the load stayed at %s", what, load)
		}
	}
}

func (s *served) awaitRequests(running, waiting int) {
	s.t.Helper()
	s.awaitLoad(fmt.Sprintf("%d running and %d waiting", running, waiting), func(load value) bool {
		return load.Int("num_running_reqs") == running && load.Int("num_waiting_reqs") == waiting
	})
}

// events parses a whole stream, which must end in [DONE].
func events(t testing.TB, stream string) (parsed []value) {
	t.Helper()
	stream, done := strings.CutSuffix(stream, "\n\ndata: [DONE]\n\n")
	if !done {
		t.Fatalf("no [DONE] after %q", stream)
	}
	for event := range strings.SplitSeq(stream, "\n\n") {
		data, isData := strings.CutPrefix(event, "data: ")
		if !isData {
			t.Fatalf("bad event %q", event)
		}
		parsed = append(parsed, parse(t, data))
	}
	return parsed
}

// expect checks fields, each given as a dotted path, = and its JSON.
func expect(t testing.TB, whole value, fields ...string) {
	t.Helper()
	for _, field := range fields {
		path, want, _ := strings.Cut(field, "=")
		if got := whole.Get(strings.Split(path, ".")...); string(got) != want {
			t.Errorf("want %s in %s", field, whole)
		}
	}
}

// A value is JSON text, and is empty where a member is absent.
type value string

func parse(t testing.TB, text string) value {
	t.Helper()
	if !json.Valid([]byte(text)) {
		t.Fatalf("not JSON: %q", text)
	}
	return value(text)
}

// Get follows the names of members and the positions of elements.
func (v value) Get(path ...string) value {
	for _, step := range path {
		elements := decode[[]json.RawMessage](v)
		if at, err := strconv.Atoi(step); err == nil && at < len(elements) {
			v = value(elements[at])
		} else {
			v = value(decode[map[string]json.RawMessage](v)[step])
		}
	}
	return v
}

func (v value) Int(path ...string) int       { return decode[int](v.Get(path...)) }
func (v value) Float(path ...string) float64 { return decode[float64](v.Get(path...)) }
func (v value) Text(path ...string) string   { return decode[string](v.Get(path...)) }

// decode gives zero for a value of another type.
func decode[T any](v value) (decoded T) {
	_ = json.Unmarshal([]byte(v), &decoded)
	return decoded
}

//go:build unix

package parity

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// A reply has the status 0 if none came.
type reply struct {
	status int
	header http.Header
	body   []byte
	// forPage says that the call had an Origin. Only a browser reads the CORS headers.
	forPage bool
}

var client = &http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}

// ask makes a call and notes nothing. A route is "METHOD /path", and a header
// is "Name: value"; one with no value is left out.
func (r *router) ask(route, body string, headers ...string) reply {
	return r.askUntil(r.t.Context(), route, body, headers...)
}

func (r *router) askUntil(ctx context.Context, route, body string, headers ...string) reply {
	method, url, _ := strings.Cut(route, " ")
	if strings.HasPrefix(url, "/") {
		url = r.url + url
	}
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		r.t.Error(err)
		return reply{}
	}
	if body != "" {
		request.Header.Set("Content-Type", "application/json")
	}
	if r.key != "" {
		request.Header.Set("Authorization", "Bearer "+r.key)
	}
	for _, header := range headers {
		if name, value, _ := strings.Cut(header, ":"); value == "" {
			request.Header.Del(name)
		} else {
			request.Header.Set(name, strings.TrimSpace(value))
		}
	}
	response, err := client.Do(request)
	if err != nil {
		return reply{}
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // a body that breaks off is compared as it is
	return reply{response.StatusCode, response.Header, text, request.Header.Get("Origin") != ""}
}

// askForStored asks about a stored response. sglang_router asks every worker and takes the first
// answer, so none may answer until all have been asked: a late call would count under the next one.
func (r *router) askForStored(route string) reply {
	if r.isWarmpath {
		return r.ask(route, "")
	}
	r.forget()
	answered := make(chan reply, 1)
	func() {
		for _, w := range r.workers {
			w.answering.Lock()
			defer w.answering.Unlock()
		}
		go func() { answered <- r.ask(route, "") }()
		r.await("every worker to get "+route, func() bool { return len(answered) > 0 || len(r.received()) == len(r.workers) })
	}()
	return <-answered
}

// call notes the reply and what the workers received, under this name. The
// status is the one that warmpath must give, lest both routers fail alike.
func (r *router) call(name string, status int, route, body string, headers ...string) reply {
	r.t.Helper()
	r.forget()
	got := r.ask(route, body, headers...)
	r.noteReply(name, status, got)
	r.noteReceived(name, body)
	return got
}

// route is a call that is named for its route.
func (r *router) route(status int, route, body string) {
	r.t.Helper()
	r.call(route, status, route, body)
}

func (r *router) forget() {
	for _, w := range r.workers {
		w.forget()
	}
}

func (r *router) received() (calls []received) {
	for _, w := range r.workers {
		calls = append(calls, w.calls()...)
	}
	return calls
}

// note adds a value to a fact, with each worker's address and each id made constant.
func (r *router) note(call, aspect string, value any) {
	plain := func(text string) string {
		for i, w := range r.workers {
			text = strings.NewReplacer(w.URL, fmt.Sprint("W", i+1), w.modelPath, "MODEL_PATH").Replace(text)
		}
		return randomID.ReplaceAllString(uuid.ReplaceAllString(text, "UUID"), "-RANDOM")
	}
	r.facts.add(fact{call, plain(aspect)}, plain(fmt.Sprint(value)))
}

// The framing of a reply is each server's own affair.
var framingHeaders = []string{"Connection", "Content-Length", "Date"}

func (r *router) noteStatus(name string, status int, got reply) {
	r.t.Helper()
	if r.isWarmpath && got.status != status {
		r.t.Errorf("%s: warmpath answered %d, want %d: %s", name, got.status, status, got.body)
	}
	r.note(name, "status", got.status)
}

func (r *router) noteReply(name string, status int, got reply) {
	r.t.Helper()
	r.noteStatus(name, status, got)
	for header, values := range got.header {
		if !slices.Contains(framingHeaders, header) && (got.forPage || !matches("Vary|Access-Control-*", header)) {
			r.note(name, "header "+strings.ToLower(header), strings.Join(values, ", "))
		}
	}
	text := string(got.body)
	switch value := decode(got.body); {
	case value != nil:
		r.note(name, "body", "JSON")
		r.noteJSON(name, "json ", value)
	case strings.HasPrefix(text, "data: "):
		r.note(name, "body", text)
	case strings.HasPrefix(text, "# "):
		r.note(name, "body", "metrics")
		r.noteMetrics(name, text, "*")
	case got.status >= http.StatusBadRequest && text != "":
		r.note(name, "body", "text")
	default:
		r.note(name, "body", strconv.Quote(text))
	}
}

// noteJSON notes each leaf under its path. A list's items share one path, and
// a sentence counts only as being one.
func (r *router) noteJSON(call, path string, value any) {
	switch value := value.(type) {
	case object:
		for key, member := range value {
			r.noteJSON(call, path+"."+key, member)
		}
	case []any:
		r.note(call, path, fmt.Sprint("list of ", len(value)))
		for _, item := range value {
			r.noteJSON(call, path+"[]", item)
		}
	case string:
		if strings.HasSuffix(path, ".message") || strings.HasSuffix(path, ".error") {
			value = "words"
		}
		r.note(call, path, strconv.Quote(value))
	default:
		r.note(call, path, strings.TrimSuffix(encode(value), ".0"))
	}
}

// A router writes these into a body for the worker to act on.
var routingFields = []string{
	"data_parallel_rank", "routed_dp_rank", "disagg_prefill_dp_rank", "bootstrap_host", "bootstrap_port", "bootstrap_room", "stream_options",
}

var transportHeaders = []string{"Accept", "Accept-Encoding", "Connection", "Content-Length", "User-Agent"}

func (r *router) noteReceived(name, sentBody string) {
	sent, _ := decode([]byte(sentBody)).(object)
	calls := r.received()
	r.note(name, "calls to workers", len(calls))
	for _, got := range calls {
		who := strings.TrimSpace(got.worker.mode + " worker got")
		r.note(name, who, got.route)
		for header, values := range got.header {
			if !slices.Contains(transportHeaders, header) {
				r.note(name, who+" header "+strings.ToLower(header), strings.Join(values, ", "))
			}
		}
		for field, value := range got.body {
			_, wasSent := sent[field]
			switch {
			case field == "bootstrap_room", strings.HasSuffix(field, "_rank") && !wasSent:
				r.note(name, who+" ."+field, digits.ReplaceAllString(encode(value), "N"))
			case wasSent || slices.Contains(routingFields, field):
				r.note(name, who+" ."+field, encode(value))
			default:
				r.note(name, who+" other fields", "some")
			}
		}
	}
}

// noteMetrics notes each family's type and label names, and the values of each label.
func (r *router) noteMetrics(name, page, families string) {
	var family, kind string
	for line := range strings.Lines(page) {
		if declaration, ok := strings.CutPrefix(line, "# TYPE "); ok {
			family, kind, _ = strings.Cut(strings.TrimSpace(declaration), " ")
		} else if line[0] != '#' && line != "\n" && matches(families, family) {
			r.note(name, family, kind)
			for _, label := range metricLabel.FindAllStringSubmatch(line, -1) {
				r.note(name, family+" "+label[1], label[2])
			}
		}
	}
}

func (r *router) scrape(name, families string) {
	r.t.Helper()
	page := r.ask("GET "+r.metricsURL, "")
	r.noteStatus(name, http.StatusOK, page)
	r.noteMetrics(name, string(page.body), families)
}

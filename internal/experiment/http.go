package experiment

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/base/jsonreply"
)

const basePath = "/warmpath/experiments"

// Routes returns the handlers by method and path. An {id} takes the rest of the path.
func (m *Manager) Routes() map[string]http.Handler {
	return map[string]http.Handler{
		"GET " + basePath:            answer(http.StatusOK, m.list),
		"POST " + basePath:           answer(http.StatusCreated, m.start),
		"GET " + basePath + "/{id}":  answer(http.StatusOK, m.show),
		"POST " + basePath + "/{id}": answer(http.StatusOK, m.act),
	}
}

func answer[T any](status int, handle func(id string, body []byte) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		var reply any
		body, err := io.ReadAll(request.Body) // the gateway has bounded it
		if err == nil {
			reply, err = handle(request.PathValue("id"), body)
		}
		switch refused, isRefusal := errors.AsType[*refusal](err); {
		case isRefusal:
			jsonreply.Refuse(w, refused.status, refused.code, refused.message)
		case err != nil:
			jsonreply.Refuse(w, http.StatusBadRequest, "bad_request", err.Error())
		default:
			jsonreply.Write(w, status, reply)
		}
	}
}

// change makes one to the book, puts it in force, and reports on the experiment whose id apply returns.
func (m *Manager) change(apply func(now time.Time) (id string, err error)) (Report, error) {
	m.step(false)
	m.mu.Lock()
	id, err := apply(time.Now())
	m.mu.Unlock()
	m.Refresh()
	if err != nil {
		return Report{}, err
	}
	m.measureReuse()
	return m.show(id, nil)
}

func (m *Manager) start(_ string, body []byte) (Report, error) {
	settings, err := parseSettings(body)
	if err != nil {
		return Report{}, err
	}
	return m.change(func(now time.Time) (string, error) { return m.book.Start(now, settings, rand.Uint64()) })
}

func (m *Manager) act(path string, body []byte) (Report, error) {
	switch id, action, _ := strings.Cut(path, "/"); action {
	case "stop":
		return m.change(func(now time.Time) (string, error) { return id, m.book.Stop(now, id) })
	case "promote":
		var asked struct {
			Policy string `json:"policy"`
		}
		if err := decodeStrictly(body, &asked, `{"policy": "candidate"}`); err != nil && len(bytes.TrimSpace(body)) > 0 {
			return Report{}, err
		}
		return m.change(func(now time.Time) (string, error) { return id, m.book.Promote(now, id, asked.Policy) })
	}
	return Report{}, notFoundf("there is no such action; POST to %s/ID/stop or %[1]s/ID/promote", basePath)
}

func (m *Manager) show(id string, _ []byte) (Report, error) {
	if strings.Contains(id, "/") {
		return Report{}, notFoundf("there is no such route; GET %s/ID, or POST to %[1]s/ID/stop or %[1]s/ID/promote", basePath)
	}
	m.mu.Lock()
	r, err := m.book.find(id)
	m.mu.Unlock()
	if err != nil {
		return Report{}, err
	}
	report := m.report(r)
	if m.saver != nil {
		// Save what the reply is about to say, so that a crash cannot take it back.
		report.Warnings = append(slices.Clip(report.Warnings), m.saver.flush(false)...)
	}
	return report, nil
}

func (m *Manager) list(string, []byte) (List, error) {
	m.mu.Lock()
	runs, configured := slices.Clone(m.book.runs), m.book.policies.Configured
	list := List{
		Version: APIVersion, Policy: cmp.Or(m.book.Policy(time.Now()), configured), ConfiguredPolicy: configured,
		Experiments: []Report{}, Warnings: []string{},
	}
	m.mu.Unlock()
	for _, r := range slices.Backward(runs) {
		list.Experiments = append(list.Experiments, m.report(r))
	}
	if m.saver != nil {
		list.Warnings = append(list.Warnings, slices.Concat(m.saver.readWarnings, m.saver.flush(false))...)
	}
	return list, nil
}

// A cachedReport spares the dashboard's polling the tests of past experiments.
type cachedReport struct {
	revision uint64
	report   Report
}

func (m *Manager) report(r *run) Report {
	m.mu.Lock()
	now, cached, revision := time.Now(), r.cached, r.revision
	if cached != nil && cached.revision == revision && cached.report.Status == r.status(now) && len(r.outdated(now)) == 0 {
		m.mu.Unlock()
		return cached.report
	}
	snapshot := r.snapshot(now)
	m.mu.Unlock()
	report := snapshot.report()
	if report.Status != Running && !snapshot.incomplete {
		m.mu.Lock()
		defer m.mu.Unlock()
		r.cached = &cachedReport{revision, report}
	}
	return report
}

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

// change makes one to the book, and puts it in force.
func (m *Manager) change(apply func(now time.Time) error) error {
	m.step(false)
	m.mu.Lock()
	err := apply(time.Now())
	m.mu.Unlock()
	m.Refresh()
	return err
}

func (m *Manager) start(_ string, body []byte) (Report, error) {
	settings, err := parseSettings(body)
	if err != nil {
		return Report{}, err
	}
	var id string
	if err := m.change(func(now time.Time) (err error) {
		id, err = m.book.Start(now, settings, rand.Uint64())
		return err
	}); err != nil {
		return Report{}, err
	}
	m.measureReuse()
	return m.show(id, nil)
}

func (m *Manager) act(path string, body []byte) (Report, error) {
	id, action, _ := strings.Cut(path, "/")
	var err error
	switch action {
	case "stop":
		err = m.change(func(now time.Time) error { return m.book.Stop(now, id) })
	case "promote":
		var asked struct {
			Policy string `json:"policy"`
		}
		if len(bytes.TrimSpace(body)) > 0 {
			err = decodeStrictly(body, &asked, `{"policy": "candidate"}`)
		}
		if err == nil {
			err = m.change(func(now time.Time) error { return m.book.Promote(now, id, asked.Policy) })
		}
	default:
		err = notFoundf("there is no such action; POST to %s/ID/stop or %[1]s/ID/promote", basePath)
	}
	if err != nil {
		return Report{}, err
	}
	return m.show(id, nil)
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
	report.Warnings = append(slices.Clip(report.Warnings), m.secure()...)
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
		m.saver.flush(false)
		list.Warnings = append(list.Warnings, m.saver.warnings()...)
	}
	return list, nil
}

// secure saves what a reply is about to say, so that a crash cannot take it back.
func (m *Manager) secure() (warnings []string) {
	if m.saver == nil {
		return nil
	}
	m.saver.flush(false)
	return m.saver.writeWarnings()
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

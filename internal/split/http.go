package split

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/warmpath/warmpath/internal/base/jsonreply"
)

// Path is that of the operator's routes.
const Path = "/warmpath/split"

// The values of Report.Source.
const (
	FromNone          = "none"
	FromConfiguration = "configuration"
	FromAPI           = "api"
	FromExperiment    = "experiment"
)

// A Report describes the split in force.
type Report struct {
	Split
	Source   string   `json:"source"`
	Members  []Group  `json:"groups"`
	Warnings []string `json:"warnings"`
}

// A Group is one group's part of a Report.
type Group struct {
	Name    string  `json:"name"`
	Share   float64 `json:"share"`
	Workers int     `json:"workers"`
	Healthy int     `json:"healthy"`
}

// Routes returns the handlers by method and path.
func (m *Manager) Routes() map[string]http.Handler {
	return map[string]http.Handler{
		"GET " + Path:    m.answer(func([]byte) error { return nil }),
		"DELETE " + Path: m.answer(func([]byte) error { return m.Set(Split{}) }),
		"PUT " + Path: m.answer(func(body []byte) error {
			s, err := parse(body)
			if err != nil {
				return err
			}
			return m.Set(s)
		}),
	}
}

func (m *Manager) answer(act func(body []byte) error) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body) // the gateway has bounded it
		if err == nil {
			err = act(body)
		}
		if err != nil {
			jsonreply.Refuse(w, http.StatusBadRequest, "bad_request", err.Error())
			return
		}
		jsonreply.Write(w, http.StatusOK, m.report())
	}
}

func parse(body []byte) (Split, error) {
	const example = `{"label":"version","weights":{"old":90,"new":10}}`
	var asked struct {
		Label   string              `json:"label"`
		Alias   string              `json:"alias"`
		Weights map[string]*float64 `json:"weights"`
	}
	if err := json.Unmarshal(body, &asked, json.RejectUnknownMembers(true)); err != nil {
		return Split{}, fmt.Errorf("the body is not a split (%.200s); send such as %s", describeJSON(err), example)
	}
	s := Split{Label: asked.Label, Alias: asked.Alias, Weights: make(map[string]float64)}
	for group, weight := range asked.Weights {
		if weight == nil {
			return Split{}, fmt.Errorf("the group %.80q has the weight null; use a number", group)
		}
		s.Weights[group] = *weight
	}
	if s.IsZero() {
		return Split{}, fmt.Errorf("the split is empty; send such as %s, or DELETE it", example)
	}
	return s, s.Check()
}

func describeJSON(err error) string {
	switch wrong, isSemantic := errors.AsType[*json.SemanticError](err); {
	case errors.Is(err, json.ErrUnknownName):
		return fmt.Sprintf("it has the unknown field %q", wrong.JSONPointer.LastToken())
	case isSemantic && wrong.JSONPointer.Parent() == "/weights":
		return fmt.Sprintf("the weight of %q is not a number in range", wrong.JSONPointer.LastToken())
	case isSemantic:
		return fmt.Sprintf("the value at %q has the wrong type", wrong.JSONPointer)
	}
	return err.Error()
}

func (m *Manager) report() Report {
	r := Report{Source: FromNone, Members: []Group{}, Warnings: []string{}}
	warn := func(format string, args ...any) { r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...)) }
	m.mu.Lock()
	r.Split = m.inForce
	switch {
	case m.override != nil:
		r.Source = FromExperiment
		warn("an experiment decides the split while it runs; afterwards it is %v", m.current())
	case m.isSet():
		r.Source = FromAPI
	case !m.configured.IsZero():
		r.Source = FromConfiguration
	}
	if m.isSet() && m.options.StateDir == "" {
		warn("the router has no --state-dir, so this split is lost when it restarts, unless a replica still has it")
	}
	if m.hasForeign() {
		warn("a replica with another configured split has been given %v, which does not apply here; configure all replicas alike", m.foreign.Split)
	}
	m.mu.Unlock()
	if err := m.store.failure(); err != nil {
		warn("%v", err)
	}

	census := m.options.Fleet.Groups(r.Split)
	for _, name := range r.Groups() {
		group := Group{Name: name, Share: r.Share(name), Workers: census.Workers[name], Healthy: census.Healthy[name]}
		r.Members = append(r.Members, group)
		if group.Share > 0 && group.Healthy == 0 {
			warn("the group %q has no healthy worker, so its share goes to the others", name)
		}
	}
	if census.Outside > 0 {
		warn("workers in none of the groups: %d; they get requests only while no group has a healthy worker", census.Outside)
	}
	if census.Apart {
		warn("the groups serve different models, and a label divides only one model's workers; give them one model_id, or split an alias")
	}
	return r
}

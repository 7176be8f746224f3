package admin

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/base/jsonreply"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/fleet/discovery"
	"github.com/warmpath/warmpath/internal/observe/record"
)

// readSpec accepts unknown fields, since scripts for other routers send many.
func readSpec(r *http.Request) (spec fleet.Spec, names fieldNames, err error) {
	var changes fleet.Changes
	var workerType string
	names, err = readFields(r, append(changeableFields(&changes),
		field{"url", &spec.URL, "a string"},
		field{"worker_type", &workerType, "a string"},
		field{"bootstrap_port", &spec.BootstrapPort, "a whole number"},
		field{"model_id", &spec.Model, "a string"},
		field{"disable_health_check", &spec.SkipProbes, "true or false"},
	))
	role, known := discovery.Roles[strings.ToLower(workerType)]
	switch {
	case err != nil:
		return spec, names, err
	case spec.URL == "":
		return spec, names, errors.New(`the body has no "url"; send {"url": "http://host:port"}`)
	case !known:
		return spec, names, errors.New("the worker_type is not known; use regular, prefill or decode")
	}
	spec.Role = role
	if role != record.Prefill {
		spec.BootstrapPort = 0
	}
	changes.Apply(&spec)
	return spec, names, nil
}

func (a admin) createWorker(w http.ResponseWriter, r *http.Request) {
	spec, names, err := readSpec(r)
	if err != nil {
		refuse(w, err)
		return
	}
	member, added, err := a.fleet.Add(spec)
	if err != nil {
		refuse(w, err)
		return
	}
	var answer receipt
	if added {
		answer = receiptForNew(member, spec, names.given)
	} else {
		answer = receipt{workerID: member.ID, message: "The worker was there already, and is unchanged."}
		answer.ignore("POST does not change a worker", slices.DeleteFunc(names.given, func(name string) bool { return name == "url" })...)
	}
	answer.ignore("warmpath has no such setting for a worker", names.unknown...)
	location := "/workers/" + member.ID
	w.Header().Set("Location", location)
	answer.send(w, object{"url": spec.URL, "location": location})
}

func receiptForNew(member fleet.Member, asked fleet.Spec, given []string) receipt {
	answer := receipt{workerID: member.ID, message: "The worker will get requests once it answers."}
	if asked.Cordoned {
		answer.message = "The worker is cordoned, and will get requests once it is let in."
	}
	answer.noteOnlyShown(given)
	if slices.Contains(given, "bootstrap_port") && asked.Role != record.Prefill {
		answer.ignore("it is no prefill worker", "bootstrap_port")
	}
	if slices.Contains(given, "disable_health_check") && member.SkipProbes != asked.SkipProbes {
		answer.ignore("the router has --disable-health-check, or the worker was still draining and keeps its probes as they were", "disable_health_check")
	}
	return answer
}

// updateWorker makes all the changes or none.
func (a admin) updateWorker(w http.ResponseWriter, r *http.Request) {
	var changes fleet.Changes
	fields := changeableFields(&changes)
	names, err := readFields(r, fields)
	if len(names.unknown) > 0 {
		err = fmt.Errorf("%s cannot be changed, so the worker is as it was; the fields that can are %s",
			strings.Join(names.unknown, ", "), strings.Join(namesOf(fields), ", "))
	}
	if err == nil {
		err = a.fleet.Update(r.PathValue("id"), changes)
	}
	if err != nil {
		refuse(w, err)
		return
	}
	answer := receipt{workerID: r.PathValue("id"), message: "The worker is updated."}
	if len(names.given) == 0 {
		answer.message = "The body asks for no change."
	}
	answer.noteOnlyShown(names.given)
	answer.ignore("null leaves a field as it is", names.null...)
	answer.send(w, object{})
}

func (a admin) deleteWorker(w http.ResponseWriter, r *http.Request) {
	if err := a.fleet.Remove(r.PathValue("id")); err != nil {
		refuse(w, err)
		return
	}
	answer := receipt{workerID: r.PathValue("id"), message: "The worker gets nothing new, and goes when its requests have finished."}
	answer.send(w, object{})
}

func refuse(w http.ResponseWriter, err error) {
	if errors.Is(err, fleet.ErrNoSuchWorker) {
		jsonreply.Write(w, http.StatusNotFound, object{"error": err.Error(), "code": "WORKER_NOT_FOUND"})
	} else {
		jsonreply.Write(w, http.StatusBadRequest, object{"error": err.Error(), "code": "BAD_REQUEST"})
	}
}

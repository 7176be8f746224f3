package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/base/jsonreply"
	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/fleet"
)

// These routes are older than /workers, and users' scripts still call them.

const (
	joinTimeout      = 30 * time.Minute
	joinPollInterval = 50 * time.Millisecond
)

var errNoURL = errors.New("name the worker, as in ?url=http://host:port")

// addWorker answers once the worker is healthy. If the client stops waiting, the worker stays pending.
func (a admin) addWorker(w http.ResponseWriter, r *http.Request) {
	var spec fleet.Spec
	query := r.URL.Query()
	spec.URL, spec.Key, spec.AdminKey = query.Get("url"), query.Get("api_key"), query.Get("admin_api_key")
	if err := a.addAndAwait(r.Context(), spec); err != nil {
		replyText(w, http.StatusBadRequest, "Failed to add worker: "+err.Error())
		return
	}
	reply := "Successfully added worker: " + spec.URL
	for _, taken := range []string{"url", "api_key", "admin_api_key"} {
		query.Del(taken)
	}
	if len(query) > 0 {
		reply += "\nIgnored, since this route takes only url and keys: " + strings.Join(slices.Sorted(maps.Keys(query)), ", ")
	}
	replyText(w, http.StatusOK, reply)
}

func (a admin) addAndAwait(ctx context.Context, spec fleet.Spec) error {
	if spec.URL == "" {
		return errNoURL
	}
	created, added, err := a.fleet.Add(spec)
	if err != nil {
		return err
	}
	if spec.Key != "" && spec.Key != created.Endpoint.Key || spec.AdminKey != "" && spec.AdminKey != created.Endpoint.AdminKey {
		return fmt.Errorf("%s already exists, with another key; change that with PATCH /workers/%s", spec.URL, created.ID)
	}
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	for {
		member, err := a.fleet.Member(created.ID)
		switch {
		case err != nil || member.Removed:
			return fmt.Errorf("%s was removed before it became healthy", spec.URL)
		case member.Healthy() && added:
			return nil
		case member.Healthy():
			return fmt.Errorf("%s already exists", spec.URL)
		}
		added = true // a script that asks again while it is pending should succeed
		if wait.Sleep(ctx, joinPollInterval) != nil {
			return fmt.Errorf("%s is not healthy yet, and joins when it is; GET /workers gives the reason", spec.URL)
		}
	}
}

// removeWorker succeeds for a worker that has gone already.
func (a admin) removeWorker(w http.ResponseWriter, r *http.Request) {
	url := r.URL.Query().Get("url")
	var err error
	if url == "" {
		err = errNoURL
	} else if a.fleet.Remove(url) != nil {
		_, err = fleet.ParseWorkerURL(url)
	}
	if err != nil {
		replyText(w, http.StatusBadRequest, "Failed to remove worker: "+err.Error())
		return
	}
	replyText(w, http.StatusOK, "Successfully removed worker: "+url)
}

func (a admin) listURLs(w http.ResponseWriter, _ *http.Request) {
	urls := []string{}
	for _, member := range a.fleet.Members() {
		if !member.Removed {
			urls = append(urls, member.URL)
		}
	}
	jsonreply.Write(w, http.StatusOK, object{"urls": urls})
}

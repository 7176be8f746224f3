package admin

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warmpath/warmpath/internal/base/jsonreply"
	"github.com/warmpath/warmpath/internal/base/keys"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/observe/telemetry"
)

const (
	// Prometheus gives a scrape 10 s.
	askTimeout         = 5 * time.Second
	flushTimeout       = time.Minute
	maxFlushWait       = time.Hour
	maxConcurrentCalls = 256
)

type answer[T any] struct {
	member fleet.Member
	value  T
	err    error
}

// askAll calls every worker that has joined and has not been removed, each with its own timeout.
func askAll[T any](a admin, r *http.Request, timeout time.Duration, ask func(context.Context, fleet.Member) (T, error)) []answer[T] {
	return askEach(r, slices.DeleteFunc(a.fleet.Members(), func(m fleet.Member) bool { return m.Removed || m.Info == nil }), timeout, ask)
}

// withPassedKey gives the caller's key to the members that have none.
func withPassedKey(r *http.Request, members []fleet.Member) []fleet.Member {
	for i := range members {
		members[i].Endpoint.Key = cmp.Or(members[i].Endpoint.Key, string(keys.BearerToken([]byte(r.Header.Get("Authorization")))))
	}
	return members
}

func askEach[T any](r *http.Request, members []fleet.Member, timeout time.Duration, ask func(context.Context, fleet.Member) (T, error)) []answer[T] {
	answers := make([]answer[T], len(members))
	var asking errgroup.Group
	asking.SetLimit(maxConcurrentCalls)
	for i, member := range withPassedKey(r, members) {
		asking.Go(func() error {
			ctx, cancel := context.WithTimeout(r.Context(), timeout)
			defer cancel()
			answers[i].member = member
			answers[i].value, answers[i].err = ask(ctx, member)
			return nil
		})
	}
	_ = asking.Wait() // each answer has its own error
	return answers
}

func (a admin) flushCache(w http.ResponseWriter, r *http.Request) {
	wait := r.URL.Query().Get("timeout")
	seconds, err := strconv.ParseFloat(cmp.Or(wait, "0"), 64)
	if inRange := seconds >= 0 && seconds <= maxFlushWait.Seconds(); err != nil || !inRange {
		refuse(w, fmt.Errorf("timeout is the seconds that a busy worker may take to fall idle; give 0 to %.0f", maxFlushWait.Seconds()))
		return
	}
	answers := askAll(a, r, flushTimeout+time.Duration(seconds*float64(time.Second)), func(ctx context.Context, member fleet.Member) (struct{}, error) {
		err := member.Engine.Flush(ctx, member.Endpoint, wait)
		// Clear its index at once, since requests are placed while slower workers answer.
		if err == nil {
			member.Flushed()
		}
		return struct{}{}, err
	})
	successful, failed := []string{}, []object{}
	for _, answer := range answers {
		if answer.err == nil {
			successful = append(successful, answer.member.URL)
		} else {
			failed = append(failed, object{"worker": answer.member.URL, "error": answer.err.Error()})
		}
	}
	status, reply := http.StatusOK, object{
		"status": "success", "message": fmt.Sprintf("Flushed %d of %d workers.", len(successful), len(answers)),
		"workers_flushed": len(successful), "total_http_workers": len(answers), "total_workers": len(answers),
	}
	if len(failed) > 0 {
		status, reply["status"], reply["successful"], reply["failed"] = http.StatusPartialContent, "partial_success", successful, failed
	}
	jsonreply.Write(w, status, reply)
}

func (a admin) loads(w http.ResponseWriter, r *http.Request) {
	entries := []object{}
	ask := func(ctx context.Context, member fleet.Member) (engine.LoadReport, error) {
		return member.Engine.Loads(ctx, member.Endpoint)
	}
	for _, answer := range askAll(a, r, askTimeout, ask) {
		workers := answer.member.Workers()
		for _, worker := range workers {
			rank := ""
			if len(workers) > 1 {
				rank = strings.TrimPrefix(worker.URL, answer.member.URL)
			}
			entries = append(entries, object{"worker": worker.URL, "load": loadOf(rank, answer.value)})
		}
	}
	jsonreply.Write(w, http.StatusOK, object{"workers": entries})
}

// loadOf takes "@" and a rank, or "" for all ranks. It returns -1 if there is no report.
func loadOf(rank string, report engine.LoadReport) int {
	total, found := 0, false
	for reporting, load := range report.ByRank {
		if rank == "" || rank == "@"+strconv.Itoa(reporting) {
			total, found = total+load.TotalTokens, true
		}
	}
	if !found {
		return -1
	}
	return total
}

func (a admin) engineMetrics(w http.ResponseWriter, r *http.Request) {
	var pages []telemetry.EnginePage
	ask := func(ctx context.Context, member fleet.Member) ([]byte, error) { return member.Endpoint.Metrics(ctx) }
	for _, answer := range askAll(a, r, askTimeout, ask) {
		if answer.err == nil {
			pages = append(pages, telemetry.EnginePage{Worker: answer.member.URL, Text: answer.value})
		}
	}
	if len(pages) == 0 {
		replyText(w, http.StatusInternalServerError, "No worker gave its metrics; start the workers with --enable-metrics.")
		return
	}
	replyText(w, http.StatusOK, string(telemetry.MergeEngineMetrics(pages)))
}

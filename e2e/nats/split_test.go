package nats_test

import (
	"net/http"
	"net/url"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func TestASplitReachesReplicasThatStartLaterOrHadAnOlderOne(t *testing.T) {
	rt.Meanwhile(t)
	const path = "/warmpath/split"
	workers, options := rt.NewWorkers(t, 2, workertest.Options{}), joinedTo(Start(t), rt.Debugged)
	serve := func(stateDir string) *rt.Rig {
		options.StateDir = stateDir
		r := rt.Serve(t, options, workers...)
		for i, version := range []string{"old", "new"} {
			r.Operate(http.MethodPatch, "/workers/"+url.PathEscape(workers[i].URL), `{"labels":{"version":"`+version+`"}}`).Is(t, http.StatusAccepted)
		}
		return r
	}
	await := func(r *rt.Rig, source string) {
		rt.Eventually(t, "the split is from "+source, func() bool { return rt.JSONAt(r.Get(path).Body, "source") == source })
	}
	first, dir := serve(""), t.TempDir()
	first.Operate(http.MethodPut, path, `{"label":"version","weights":{"old":50,"new":50}}`).Is(t, http.StatusOK)
	later := serve(dir)
	await(later, `"api"`)
	for i := range 20 {
		chat := rt.NewChat(rt.Prose(10, i))
		rt.Equal(t, "the next turn's worker, on another router", later.ServedBy(later.Ask(rt.ChatPath, chat.Then("And?").Body())), first.ServedBy(first.Ask(rt.ChatPath, chat.Body())))
	}

	stopEarly(later)
	first.Operate(http.MethodDelete, path, "").Is(t, http.StatusOK)
	await(serve(dir), `"none"`)
	await(first, `"none"`)
}

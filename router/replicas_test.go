package router_test

import (
	"net/http"
	"strings"
	"testing"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

func TestARouterStartsAndServesWithoutItsNATS(t *testing.T) {
	rt.Meanwhile(t)
	refusing := workertest.Start(t, workertest.Options{Down: true})
	r := rt.New(t, 1, router.Options{Replicas: router.ReplicaOptions{NATSURLs: []string{strings.Replace(refusing.URL, "http://", "nats://me:hunter2@", 1)}}})
	r.Ask(rt.ChatPath, rt.Hello.Body())
	r.Get("/readiness").Is(t, http.StatusOK)
	rt.Eventually(t, "the cause is logged", func() bool { return strings.Contains(r.Log.String(), "connection refused") })
	rt.Contains(t, "the log", r.Log.String(), "check that the server is running")
	rt.Lacks(t, "the log", r.Log.String(), "hunter2")
	rt.Equal(t, "connected", r.Metric("nats_connected"), 0)
}

func TestBadReplicaOptionsAreRefusedWithoutTheirSecrets(t *testing.T) {
	url := []string{"nats://127.0.0.1"}
	for want, options := range map[string]router.ReplicaOptions{
		"write nats://HOST:4222": {NATSURLs: []string{"hunter2@127.0.0.1:4222"}},
		"percent-encode":         {NATSURLs: []string{"nats://me:hunter2%@127.0.0.1"}},
		"not a group's name":     {NATSURLs: url, Group: "a b"},
		"give both or neither":   {NATSURLs: url, Password: "hunter2"},
		"two ways":               {NATSURLs: []string{"nats://hunter2@127.0.0.1"}, Token: "hunter2"},
		"not a plain file":       {NATSURLs: url, CredentialsFile: t.TempDir()},
	} {
		if _, err := router.New(router.Options{Replicas: options}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

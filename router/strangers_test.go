package router_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/policies"
	"github.com/warmpath/warmpath/router"
)

// distant makes its loopback callers look like those of another host.
type distant struct{ net.Listener }

type distantConn struct{ net.Conn }

func (l distant) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return distantConn{conn}, err
}

func (distantConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.ParseIP("2001:db8::1")} }

// onlyChanges checks that exactly the routes that change something are refused.
func (r *rig) onlyChanges(refused bool, headers ...string) {
	r.t.Helper()
	check := func(what string, got reply, changes bool) {
		equal(r.t, what+" is refused", got.status == http.StatusForbidden, refused && changes)
		if got.status == http.StatusForbidden {
			contains(r.t, what, got.body, "--admin-api-key")
			contains(r.t, what, got.body, "--allow-open-admin")
		}
	}
	for _, route := range operatorRoutes {
		check(route, r.call(route, headers...), !strings.HasPrefix(route, "GET") && !strings.HasPrefix(route, "HEAD"))
	}
	check("aborting all", r.post("/abort_request", `{"abort_all":true}`, headers...), true)
	check("aborting all behind another spelling", r.post("/abort_request", `{"abort_all":true,"ABORT_ALL":false}`, headers...), true)
	check("aborting one", r.post("/abort_request", `{"rid":"a"}`, headers...), false)
	check("inference", r.post(chatPath, hello.body(), headers...), false)
}

func TestWithoutAKeyAnotherHostMayInferAndReadButChangeNothing(t *testing.T) {
	meanwhile(t)
	options := router.Options{WorkerURLs: []string{newWorkers(t, 1, workertest.Options{})[0].URL}, Logger: slog.New(slog.DiscardHandler)}
	api := listen(t)
	r := &rig{t: t, router: must(router.New(options)), options: options, url: "http://" + api.Addr().String(), served: make(chan error, 1)}
	r.client = &http.Client{Transport: new(http.Transport)}
	go func() { r.served <- r.router.Serve(distant{api}, nil) }()
	t.Cleanup(r.stop)
	r.onlyChanges(true)
	r.onlyChanges(true, "X-Forwarded-For", "127.0.0.1")
	r.reload(func(options *router.Options) { options.AllowOpenAdmin = true })
	r.onlyChanges(false)
}

func TestAProxyOnLoopbackDoesNotMakeItsCallersLocal(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, router.Options{})
	r.onlyChanges(false)
	r.onlyChanges(false, "Origin", r.url)
	r.onlyChanges(true, "X-Forwarded-For", "192.0.2.7")
	r.onlyChanges(true, "Forwarded", "for=192.0.2.7")
}

type underName struct {
	http.RoundTripper
	host string
}

func (u underName) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(context.Background())
	request.Host = u.host
	return u.RoundTripper.RoundTrip(request)
}

func TestAPageWhoseNameLeadsToTheRouterChangesNothing(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, router.Options{AllowOpenAdmin: true})
	direct := r.client.Transport
	defer func() { r.client.Transport = direct }()
	for host, refused := range map[string]bool{"localhost.example": true, "127.0.0.1.example:80": true, "localhost:8000": false, "[::1]:8000": false} {
		r.client.Transport = underName{direct, host}
		r.onlyChanges(refused, "Origin", "http://"+host, "Sec-Fetch-Site", "same-origin")
		r.onlyChanges(false)
	}
}

func TestOnlyTheOperatorAbortsAll(t *testing.T) {
	meanwhile(t)
	const all = `{"abort_all":true}`
	for _, keys := range []router.Keys{{Admin: []string{adminKey}}, {Admin: []string{adminKey}, API: apiKey}} {
		r := newRig(t, 1, router.Options{Keys: keys})
		r.post("/abort_request", all).is(t, http.StatusUnauthorized)
		equal(t, "the API key is refused", r.post("/abort_request", all, bearer(apiKey)...).status/100, 4)
		equal(t, "aborts on the worker", r.aborts(), "[[]]")
		r.ask("/abort_request", all, bearer(adminKey)...)
	}
}

func TestTheKeyIsCheckedBeforeABodyIsAskedFor(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, router.Options{Keys: router.Keys{API: apiKey, Admin: []string{adminKey}}, MaxBodyBytes: 1000})
	for _, test := range []struct {
		path, key    string
		size, status int
	}{
		{chatPath, "wrong", 10, 401}, {chatPath, "wrong", 2000, 401}, {chatPath, adminKey, 10, 403}, {chatPath, apiKey, 10, 100},
		{"/workers", "wrong", 10, 401}, {"/workers", apiKey, 10, 403}, {"/workers", adminKey, 10, 100}, {"/abort_request", "wrong", 10, 401},
	} {
		head := rawHead("POST "+test.path+" HTTP/1.1", "Authorization: Bearer "+test.key, contentLength(test.size), expect)
		client := r.dial().send(head)
		equal(t, fmt.Sprint(test), client.reply().status, test.status)
		client.Close()
	}
}

func TestTrailersAreDropped(t *testing.T) {
	var keys []uint64
	r := newRig(t, 1, router.Options{NewPolicy: func() policies.Policy {
		return policyFunc(func(request *policies.Request, _ []policies.Candidate) policies.Choice {
			keys = append(keys, request.RoutingKey)
			return policies.Choice{}
		})
	}})
	client := r.dial()
	for range 2 {
		client.send(rawHead(postGenerate, chunked, "X-Kept: 1") + chunk(`{"text":"a"}`) + "0\r\nX-Override-Priority: 9\r\nX-Smg-Routing-Key: k\r\n\r\n")
		client.reply().is(t, http.StatusOK)
		got := r.onlyCall().Request.Header
		equal(t, "headers on the worker", got.Get("X-Kept")+got.Get("X-Override-Priority")+got.Get(routingKeyHeader), "1")
	}
	r.view(r.workers[0]) // orders the policy's writes before the reading below
	equal(t, "the routing keys", fmt.Sprint(keys), "[0 0]")
}

func TestACustomPolicyGetsTheClientsKey(t *testing.T) {
	keys := make(chan uint64, 4)
	r := newRig(t, 1, router.Options{NewPolicy: func() policies.Policy {
		return policyFunc(func(request *policies.Request, _ []policies.Candidate) policies.Choice {
			keys <- request.ClientKey
			return policies.Choice{}
		})
	}})
	keyOf := func(headers ...string) uint64 {
		r.ask(chatPath, hello.body(), headers...)
		return receive(t, keys)
	}
	one := keyOf(bearer("one")...)
	equal(t, "the key of the same client, of another and of none", fmt.Sprint(keyOf(bearer("one")...) == one, keyOf("Cookie", "a=b") == one, keyOf()), "true false 0")
	equal(t, "a key is zero", one == 0, false)
}

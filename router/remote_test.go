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

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// remote makes its loopback callers look like those of another host.
type remote struct{ net.Listener }

type remoteConn struct{ net.Conn }

func (l remote) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return remoteConn{conn}, err
}

func (remoteConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.ParseIP("2001:db8::1")} }

// requireChangesRefused checks that exactly the routes that change something are refused.
func requireChangesRefused(r *rt.Rig, refused bool, headers ...string) {
	r.T.Helper()
	check := func(what string, got rt.Reply, changes bool) {
		rt.Equal(r.T, what+" is refused", got.Status == http.StatusForbidden, refused && changes)
		if got.Status == http.StatusForbidden {
			rt.Contains(r.T, what, got.Body, "--admin-api-key")
			rt.Contains(r.T, what, got.Body, "--allow-open-admin")
		}
	}
	for _, route := range operatorRoutes {
		check(route, call(r, route, headers...), !strings.HasPrefix(route, "GET") && !strings.HasPrefix(route, "HEAD"))
	}
	check("aborting all", r.Post("/abort_request", `{"abort_all":true}`, headers...), true)
	check("aborting all behind another spelling", r.Post("/abort_request", `{"abort_all":true,"ABORT_ALL":false}`, headers...), true)
	check("aborting one", r.Post("/abort_request", `{"rid":"a"}`, headers...), false)
	check("inference", r.Post(rt.ChatPath, rt.Hello.Body(), headers...), false)
}

func TestWithoutAKeyAnotherHostMayInferAndReadButChangeNothing(t *testing.T) {
	rt.Meanwhile(t)
	options := router.Options{WorkerURLs: []string{rt.NewWorkers(t, 1, workertest.Options{})[0].URL}, Logger: slog.New(slog.DiscardHandler)}
	api := rt.Listen(t)
	r := &rt.Rig{T: t, Router: rt.Must(router.New(options)), Options: options, URL: "http://" + api.Addr().String(), Served: make(chan error, 1)}
	r.Client = &http.Client{Transport: new(http.Transport)}
	go func() { r.Served <- r.Router.Serve(remote{api}, nil) }()
	t.Cleanup(r.Stop)
	requireChangesRefused(r, true)
	requireChangesRefused(r, true, "X-Forwarded-For", "127.0.0.1")
	r.Reload(func(options *router.Options) { options.AllowOpenAdmin = true })
	requireChangesRefused(r, false)
}

func TestAProxyOnLoopbackDoesNotMakeItsCallersLocal(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{})
	requireChangesRefused(r, false)
	requireChangesRefused(r, false, "Origin", r.URL)
	requireChangesRefused(r, true, "X-Forwarded-For", "192.0.2.7")
	requireChangesRefused(r, true, "Forwarded", "for=192.0.2.7")
}

type withHost struct {
	http.RoundTripper
	host string
}

func (u withHost) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(context.Background())
	request.Host = u.host
	return u.RoundTripper.RoundTrip(request)
}

func TestAPageWhoseNameLeadsToTheRouterChangesNothing(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{AllowOpenAdmin: true})
	direct := r.Client.Transport
	defer func() { r.Client.Transport = direct }()
	for host, refused := range map[string]bool{"localhost.example": true, "127.0.0.1.example:80": true, "localhost:8000": false, "[::1]:8000": false} {
		r.Client.Transport = withHost{direct, host}
		requireChangesRefused(r, refused, "Origin", "http://"+host, "Sec-Fetch-Site", "same-origin")
		requireChangesRefused(r, false)
	}
}

func TestOnlyTheOperatorAbortsAll(t *testing.T) {
	rt.Meanwhile(t)
	const all = `{"abort_all":true}`
	for _, keys := range []router.Keys{{Admin: []string{rt.AdminKey}}, {Admin: []string{rt.AdminKey}, API: rt.APIKey}} {
		r := rt.New(t, 1, router.Options{Keys: keys})
		r.Post("/abort_request", all).Is(t, http.StatusUnauthorized)
		rt.Equal(t, "the API key is refused", r.Post("/abort_request", all, rt.Bearer(rt.APIKey)...).Status/100, 4)
		rt.Equal(t, "aborts on the worker", aborts(r), "[[]]")
		r.Ask("/abort_request", all, rt.Bearer(rt.AdminKey)...)
	}
}

func TestTheKeyIsCheckedBeforeABodyIsAskedFor(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{Keys: router.Keys{API: rt.APIKey, Admin: []string{rt.AdminKey}}, MaxBodyBytes: 1000})
	for _, test := range []struct {
		path, key    string
		size, status int
	}{
		{rt.ChatPath, "wrong", 10, 401}, {rt.ChatPath, "wrong", 2000, 401}, {rt.ChatPath, rt.AdminKey, 10, 403}, {rt.ChatPath, rt.APIKey, 10, 100},
		{"/workers", "wrong", 10, 401}, {"/workers", rt.APIKey, 10, 403}, {"/workers", rt.AdminKey, 10, 100}, {"/abort_request", "wrong", 10, 401},
	} {
		head := rt.RawHead("POST "+test.path+" HTTP/1.1", "Authorization: Bearer "+test.key, contentLength(test.size), expect)
		client := r.Dial().Send(head)
		rt.Equal(t, fmt.Sprint(test), client.Reply().Status, test.status)
		client.Close()
	}
}

func TestTrailersAreDropped(t *testing.T) {
	keys := make(chan uint64, 8)
	r := rt.New(t, 1, router.Options{NewPolicy: func() policies.Policy {
		return rt.PolicyFunc(func(request *policies.Request, _ []policies.Candidate) policies.Choice {
			keys <- request.RoutingKey
			return policies.Choice{}
		})
	}})
	client := r.Dial()
	for range 2 {
		client.Send(rt.RawHead(postGenerate, chunked, "X-Kept: 1") + chunk(`{"text":"a"}`) + "0\r\nX-Override-Priority: 9\r\nX-Smg-Routing-Key: k\r\n\r\n")
		client.Reply().Is(t, http.StatusOK)
		got := r.OnlyCall().Request.Header
		rt.Equal(t, "headers on the worker", got.Get("X-Kept")+got.Get("X-Override-Priority")+got.Get(rt.RoutingKeyHeader), "1")
	}
	rt.Equal(t, "placements", len(keys), 2)
	rt.Equal(t, "the routing keys", fmt.Sprint(rt.Receive(t, keys), rt.Receive(t, keys)), "0 0")
}

func TestACustomPolicyGetsTheClientsKey(t *testing.T) {
	keys := make(chan uint64, 4)
	r := rt.New(t, 1, router.Options{NewPolicy: func() policies.Policy {
		return rt.PolicyFunc(func(request *policies.Request, _ []policies.Candidate) policies.Choice {
			keys <- request.ClientKey
			return policies.Choice{}
		})
	}})
	keyOf := func(headers ...string) uint64 {
		r.Ask(rt.ChatPath, rt.Hello.Body(), headers...)
		return rt.Receive(t, keys)
	}
	one := keyOf(rt.Bearer("one")...)
	rt.Equal(t, "the key of the same client, of another and of none", fmt.Sprint(keyOf(rt.Bearer("one")...) == one, keyOf("Cookie", "a=b") == one, keyOf()), "true false 0")
	rt.Equal(t, "a key is zero", one == 0, false)
}

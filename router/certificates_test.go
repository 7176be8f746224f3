package router_test

import (
	"bufio"
	"crypto/tls"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// dialTLS returns a connection that is ready for requests. Its Close cuts the socket.
func dialTLS(r *rt.Rig) (*rt.Wire, *tls.Conn) {
	config := rt.Trusting(r.Options.TLS.Certificates...)
	config.ServerName, config.NextProtos = "127.0.0.1", []string{"h2", "http/1.1"}
	client := r.Dial()
	secured := tls.Client(client.Conn, config)
	rt.Equal(r.T, "the handshake", secured.Handshake(), nil)
	client.Reader = bufio.NewReader(secured)
	return client, secured
}

func TestASilentTLSClientIsLetGo(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r := rt.New(t, 1, router.Options{TLS: rt.Showing(rt.NewCertificate("router"))})
		began := time.Now()
		shaken, _ := dialTLS(r)
		clients := []*rt.Wire{r.Dial(), r.Dial().Send("\x16\x03\x01"), shaken}
		r.Ask(rt.ChatPath, rt.Hello.Body())
		for _, client := range clients {
			_ = client.SetDeadline(began.Add(2 * time.Minute))
			client.RequireClosed()
			rt.Equal(t, "the wait", time.Since(began), time.Minute)
		}
	})
}

func TestEverythingIsServedOverTLS(t *testing.T) {
	rt.Meanwhile(t)
	r := rt.New(t, 1, router.Options{TLS: rt.Showing(rt.NewCertificate("router"))})
	rt.EachMode(t, rt.AllRoutes, func(t *testing.T, route rt.Route, stream bool) {
		rt.Equal(t, "the reply", r.Ask(route.Path, route.Body("a", stream)).Body, r.OnlyCall().Sent())
	})
	r.Script(func(call *workertest.Call) {
		call.Say(rt.Prose(100 << 10))
		call.End()
	})
	for _, stream := range []bool{false, true} {
		body := rt.StreamingRoutes[0].Body(rt.Prose(100<<10), stream)
		got, call := r.Ask("/generate", body), r.OnlyCall()
		rt.Equal(t, "a large body and its reply", call.Body == body && got.Body == call.Sent(), true)
	}
	rt.Contains(t, "the reply to plain HTTP", r.Open(rt.ChatPath, rt.Hello.Body()).Reply().Is(t, http.StatusBadRequest).Body, "https://")
}

func TestATLSConnectionOutlastsSlowStreamsAndItsEndIsNoticed(t *testing.T) {
	rt.OnFakeTime(t, func(t *testing.T) {
		r := rt.New(t, 1, router.Options{TLS: rt.Showing(rt.NewCertificate("router"))})
		for _, polite := range []bool{false, true} {
			client, secured := dialTLS(r)
			rt.Equal(t, "the protocol", secured.ConnectionState().NegotiatedProtocol, "http/1.1")
			gate := make(workertest.Gate)
			r.Script(rt.HeldAtFirstToken(gate))
			rt.Must(io.WriteString(secured, rt.RawPost(rt.ChatPath, rt.Hello.Streamed())))
			streaming := client.Stream().Until(workertest.Opening)
			// Long enough for the router to begin watching for a disconnect.
			time.Sleep(50 * time.Millisecond)
			gate.Open()
			rt.Contains(t, "the stream", streaming.Finish().Is(t, http.StatusOK).Body, "[DONE]")

			r.Script((*workertest.Call).Hang)
			rt.Must(io.WriteString(secured, rt.RawPost(rt.ChatPath, rt.Hello.Body())))
			rt.Eventually(t, "the next request has arrived", func() bool { return len(r.Calls()) == 2 })
			if polite {
				secured.Close()
			} else {
				client.Close()
			}
			awaitLoads(r, 0)
			r.ForgetCalls()
		}
		r.RequireBlameless()
	})
}

func TestANewCertificateServesNewConnectionsAndCutsNone(t *testing.T) {
	rt.Meanwhile(t)
	r, gate := rt.New(t, 1, router.Options{TLS: rt.Showing(rt.NewCertificate("first"))}), make(workertest.Gate)
	r.Script(rt.HeldAtFirstToken(gate))
	pending := r.Start(rt.ChatPath, rt.Hello.Streamed())
	r.AwaitOpen(1)
	r.Reload(func(options *router.Options) { options.TLS = rt.Showing(rt.NewCertificate("second")) })
	_, secured := dialTLS(r)
	rt.Equal(t, "the certificate", secured.ConnectionState().PeerCertificates[0].Subject.CommonName, "second")
	gate.Open()
	rt.Contains(t, "the stream", rt.Receive(t, pending).Is(t, http.StatusOK).Body, "[DONE]")
}

func TestTheRouterShowsWorkersItsCertificate(t *testing.T) {
	t.Parallel()
	certificate := rt.NewCertificate("router")
	worker := rt.NewWorkers(t, 1, workertest.Options{TLS: true, ClientCAs: rt.Trusting(certificate).RootCAs})[0]
	r := rt.Launch(t, router.Options{WorkerTLS: worker.ClientTLS(), Retry: rt.NoRetries}, worker)
	rt.Eventually(t, "the reason is shown", func() bool { return strings.Contains(r.View(worker).Reason, "certificate") })
	r.Post(rt.ChatPath, rt.Hello.Body()).IsError(t, http.StatusServiceUnavailable, "no_available_workers")

	r.Reload(func(options *router.Options) {
		options.WorkerTLS = worker.ClientTLS()
		options.WorkerTLS.Certificates = []tls.Certificate{certificate}
	})
	r.AwaitStatus(worker, "healthy")
	got, call := r.Ask(rt.ChatPath, rt.StreamingRoutes[1].Body("a", true)), r.OnlyCall()
	rt.Equal(t, "the stream", got.Body, call.Sent())
	rt.Equal(t, "the certificate", call.Request.TLS.PeerCertificates[0].Subject.CommonName, "router")
	rt.Equal(t, "the load that it reports", rt.JSONAt(r.Get("/get_loads").Body, "workers", 0, "load"), "0")
}

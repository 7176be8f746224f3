package router_test

import (
	"bufio"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

// newCertificate is signed by itself, and good for a client or a server on loopback.
func newCertificate(name string) tls.Certificate {
	public, private, _ := ed25519.GenerateKey(nil) // the system's randomness never fails
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der := must(x509.CreateCertificate(rand.Reader, template, template, public, private))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: must(x509.ParseCertificate(der))}
}

func showing(certificate tls.Certificate) *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{certificate}}
}

func trusting(certificates ...tls.Certificate) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	for _, certificate := range certificates {
		config.RootCAs.AddCert(certificate.Leaf)
	}
	return config
}

// dialTLS returns a connection that is ready for requests. Its Close cuts the socket.
func (r *rig) dialTLS() (*wire, *tls.Conn) {
	config := trusting(r.options.TLS.Certificates...)
	config.ServerName, config.NextProtos = "127.0.0.1", []string{"h2", "http/1.1"}
	client := r.dial()
	secured := tls.Client(client.TCPConn, config)
	equal(r.t, "the handshake", secured.Handshake(), nil)
	client.reader = bufio.NewReader(secured)
	return client, secured
}

func TestASilentTLSClientIsLetGo(t *testing.T) {
	r := newRig(t, 1, router.Options{TLS: showing(newCertificate("router"))})
	shaken, _ := r.dialTLS()
	clients := []*wire{r.dial(), r.dial().send("\x16\x03\x01"), shaken}
	r.ask(chatPath, hello.body())
	// The router waits a minute, most of which passes while the serial tests run.
	t.Parallel()
	for _, client := range clients {
		_ = client.SetDeadline(time.Now().Add(time.Minute + patience))
		client.requireClosed()
	}
}

func TestEverythingIsServedOverTLS(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, router.Options{TLS: showing(newCertificate("router"))})
	eachMode(t, allRoutes, func(t *testing.T, route route, stream bool) {
		equal(t, "the reply", r.ask(route.path, route.body("a", stream)).body, r.onlyCall().Sent())
	})
	r.script(func(call *workertest.Call) {
		call.Say(prose(100 << 10))
		call.End()
	})
	for _, stream := range []bool{false, true} {
		body := streamingRoutes[0].body(prose(100<<10), stream)
		got, call := r.ask("/generate", body), r.onlyCall()
		equal(t, "a large body and its reply", call.Body == body && got.body == call.Sent(), true)
	}
	contains(t, "the reply to plain HTTP", r.open(chatPath, hello.body()).reply().is(t, http.StatusBadRequest).body, "https://")
}

func TestATLSConnectionOutlastsSlowStreamsAndItsEndIsNoticed(t *testing.T) {
	meanwhile(t)
	r := newRig(t, 1, router.Options{TLS: showing(newCertificate("router"))})
	for _, polite := range []bool{false, true} {
		client, secured := r.dialTLS()
		equal(t, "the protocol", secured.ConnectionState().NegotiatedProtocol, "http/1.1")
		gate := make(workertest.Gate)
		r.script(heldAtFirstToken(gate))
		must(io.WriteString(secured, rawPost(chatPath, hello.streamed())))
		streaming := client.stream().until(workertest.Opening)
		// Long enough for the router to begin watching for a disconnect.
		time.Sleep(50 * time.Millisecond)
		gate.Open()
		contains(t, "the stream", streaming.finish().is(t, http.StatusOK).body, "[DONE]")

		r.script((*workertest.Call).Hang)
		must(io.WriteString(secured, rawPost(chatPath, hello.body())))
		eventually(t, "the next request has arrived", func() bool { return len(r.calls()) == 2 })
		if polite {
			secured.Close()
		} else {
			client.Close()
		}
		r.awaitLoads(0)
		r.forgetCalls()
	}
	r.requireBlameless()
}

func TestANewCertificateServesNewConnectionsAndCutsNone(t *testing.T) {
	meanwhile(t)
	r, gate := newRig(t, 1, router.Options{TLS: showing(newCertificate("first"))}), make(workertest.Gate)
	r.script(heldAtFirstToken(gate))
	pending := r.start(chatPath, hello.streamed())
	r.awaitOpen(1)
	r.reload(func(options *router.Options) { options.TLS = showing(newCertificate("second")) })
	_, secured := r.dialTLS()
	equal(t, "the certificate", secured.ConnectionState().PeerCertificates[0].Subject.CommonName, "second")
	gate.Open()
	contains(t, "the stream", receive(t, pending).is(t, http.StatusOK).body, "[DONE]")
}

func TestTheRouterShowsWorkersItsCertificate(t *testing.T) {
	t.Parallel()
	certificate := newCertificate("router")
	worker := newWorkers(t, 1, workertest.Options{TLS: true, ClientCAs: trusting(certificate).RootCAs})[0]
	r := launch(t, router.Options{WorkerTLS: worker.ClientTLS(), Retry: noRetries}, worker)
	eventually(t, "the reason is shown", func() bool { return strings.Contains(r.view(worker).Reason, "certificate") })
	r.post(chatPath, hello.body()).isError(t, http.StatusServiceUnavailable, "no_available_workers")

	r.reload(func(options *router.Options) {
		options.WorkerTLS = worker.ClientTLS()
		options.WorkerTLS.Certificates = []tls.Certificate{certificate}
	})
	r.awaitStatus(worker, "healthy")
	got, call := r.ask(chatPath, streamingRoutes[1].body("a", true)), r.onlyCall()
	equal(t, "the stream", got.body, call.Sent())
	equal(t, "the certificate", call.Request.TLS.PeerCertificates[0].Subject.CommonName, "router")
	equal(t, "the load that it reports", jsonAt(r.get("/get_loads").body, "workers", 0, "load"), "0")
}

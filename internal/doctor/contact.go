package doctor

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"

	"github.com/warmpath/warmpath/internal/engine"
)

const (
	fixAddress = "start the worker with the --host and --port that this URL names, or correct the URL in --worker-urls"
	fixUnknown = "read the worker's log, and check that --worker-urls names an inference worker"
)

func (w *worker) checkReachable(ctx context.Context) Result {
	err := w.probe(ctx, "/health")
	switch status := engine.StatusOf(err); {
	case err == nil:
		return passed("/health answers")
	case refusesKey(err):
		return passed("/health answers, behind a key")
	case status == http.StatusServiceUnavailable:
		return failed(err.Error(), "the worker is starting, draining or stuck; wait for it, or take it out of --worker-urls")
	case status == http.StatusBadRequest && strings.HasPrefix(w.client.URL, "http://"):
		return failed(err.Error(), "if the worker serves TLS, write https:// in --worker-urls")
	case status == http.StatusNotFound:
		return failed(err.Error(), "correct the port or the path in --worker-urls; this is not the root of a worker that has /health")
	case status == 0 && !errors.Is(err, context.DeadlineExceeded):
		return failed(err.Error(), fixForConnection(err))
	}
	return w.failedCall(err)
}

func fixForConnection(err error) string {
	if _, ok := errors.AsType[x509.HostnameError](err); ok {
		return "in --worker-urls, use a name that the worker's certificate has"
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "give the authority that signed the worker's certificate in --ca-cert-paths; renew a certificate that has expired"
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return "the worker does not serve TLS; write http:// in --worker-urls"
	}
	// The type of a peer's TLS alert is private to crypto/tls.
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return "give a certificate that the worker trusts in --client-cert-path, and its key in --client-key-path"
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return fixAddress
	}
	return "the connection broke; check the scheme and the port in --worker-urls, and whether the worker wants --client-cert-path"
}

// checkKey calls a route that is open to clients, since a proxy may block /server_info whatever the key.
func (w *worker) checkKey(ctx context.Context) Result {
	switch err := w.probe(ctx, "/v1/models"); {
	case err != nil:
		return w.failedCall(err)
	case w.Key == "":
		return passed("none is needed")
	}
	return passed("accepted")
}

func (w *worker) checkInfo(ctx context.Context) Result {
	ctx, cancel := context.WithTimeout(ctx, w.Timeout)
	defer cancel()
	found := engine.NewFound(w.Engine, w.FindEngine)
	info, err := found.Describe(ctx, w.client)
	if err != nil {
		return w.failedCall(err)
	}
	w.engine, w.info, w.limits = found.Current(), info, limitsOf(info)
	w.advice = w.engine.(engine.Adviser).Advice()
	switch {
	case info.Withheld != nil:
		return skipped("/server_info answers %d, so the worker's release, ranks and capacity are unknown", engine.StatusOf(info.Withheld))
	case info.CapacityTokens == 0:
		return skipped("%s does not tell the size of its cache; the router will learn it, or take it from --worker-cache-tokens", w.release())
	}
	return passed("%s, a cache of %d tokens", w.release(), info.CapacityTokens)
}

func (w *worker) release() string {
	return w.engine.Names().Engine + " " + cmp.Or(w.info.Version, "of an unknown release")
}

// failedCall explains a call that should have worked on any worker.
func (w *worker) failedCall(err error) Result {
	switch {
	case refusesKey(err) && w.Key == "":
		return failed(fmt.Sprintf("the worker wants a key (status %d)", engine.StatusOf(err)), "give the worker's key in --api-key or WARMPATH_API_KEY")
	case refusesKey(err):
		return failed(fmt.Sprintf("the worker refuses the key (status %d)", engine.StatusOf(err)),
			"give --api-key the value of the worker's --api-key, not of its --admin-api-key")
	case errors.Is(err, context.DeadlineExceeded):
		return failed(fmt.Sprintf("no answer within %v", w.Timeout), "raise --timeout-secs if the worker is only busy; else read its log, and check the network")
	}
	return failed(err.Error(), fixUnknown)
}

func refusesKey(err error) bool {
	return engine.StatusOf(err) == http.StatusUnauthorized || engine.StatusOf(err) == http.StatusForbidden
}

package replica

import (
	"crypto/tls"
	"errors"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
)

// troubles remembers what has been logged. Its keys come from this package and
// the options, never from the network, so there are few.
type troubles struct{ logged sync.Map }

func (t *troubles) first(key string) bool {
	_, seen := t.logged.LoadOrStore(key, true)
	return !seen
}

func (t *troubles) forgetAll() { t.logged.Clear() }

type credentialsError struct{ error }

// fixFor says what the operator can do about a failed connection.
func (g *Group) fixFor(err error) string {
	// The client passes on some of the server's errors as text alone.
	says := func(part string) bool { return strings.Contains(strings.ToLower(err.Error()), part) }
	_, unreadable := errors.AsType[credentialsError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case unreadable:
		return "put a .creds file or an NKey seed back at --nats-credentials-path"
	case errors.Is(err, nats.ErrPermissionViolation):
		return "let the NATS user publish and subscribe to warmpath." + g.options.Group + ".>"
	case says("authorization"), says("authentication"), errors.Is(err, nats.ErrNkeysNotSupported):
		return "give credentials that the server accepts: --nats-user and --nats-password, --nats-token or --nats-credentials-path"
	case untrusted:
		return "give the server's authority in --nats-ca-cert-paths, and in --nats-url a name that its certificate has"
	case errors.Is(err, nats.ErrSecureConnWanted):
		return "turn on TLS in the server, or use nats:// and no NATS certificate flags"
	case errors.Is(err, nats.ErrTLS), says("tls:"):
		return "if the server verifies its clients, give a certificate that it trusts in --nats-client-cert-path and --nats-client-key-path"
	}
	return "check that the server is running, and that --nats-url names its client port"
}

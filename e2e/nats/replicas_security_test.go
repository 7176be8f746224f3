package nats_test

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"github.com/warmpath/warmpath/router"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

// newNATSOperator returns a server's settings, and the .creds file of a user whom it accepts.
func newNATSOperator(t *testing.T) (configure func(*server.Options), path string) {
	operator, account, user := rt.Must(nkeys.CreateOperator()), rt.Must(nkeys.CreateAccount()), rt.Must(nkeys.CreateUser())
	accounts := new(server.MemAccResolver)
	rt.Equal(t, "storing the account", accounts.Store(rt.Must(account.PublicKey()), rt.Must(jwt.NewAccountClaims(rt.Must(account.PublicKey())).Encode(operator))), nil)
	text := rt.Must(jwt.FormatUserConfig(rt.Must(jwt.NewUserClaims(rt.Must(user.PublicKey())).Encode(account)), rt.Must(user.Seed())))
	path = filepath.Join(t.TempDir(), "user.creds")
	rt.Equal(t, "saving the file", os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(string(text), "\n", "\r\n")), 0o600), nil)
	return func(o *server.Options) {
		o.TrustedKeys, o.AccountResolver = []string{rt.Must(operator.PublicKey())}, accounts
	}, path
}

func TestNATSCredentialsAndTLS(t *testing.T) {
	rt.Meanwhile(t)
	serverCertificate, clientCertificate := rt.NewCertificate("nats"), rt.NewCertificate("router")
	mutual := rt.Trusting(serverCertificate)
	mutual.Certificates = []tls.Certificate{clientCertificate}
	operatorMode, credentials := newNATSOperator(t)
	_, otherCredentials := newNATSOperator(t)

	open, byJWT := Start(t), Start(t, operatorMode)
	byPassword := Start(t, func(o *server.Options) { o.Username, o.Password = "me", "hunter2/@" })
	byToken := Start(t, func(o *server.Options) { o.Authorization = "hunter2" })
	byCertificate := Start(t, func(o *server.Options) {
		o.TLSConfig = rt.Showing(serverCertificate)
		o.TLSConfig.ClientAuth, o.TLSConfig.ClientCAs = tls.RequireAndVerifyClientCert, rt.Trusting(clientCertificate).RootCAs
	})

	type options = router.ReplicaOptions
	const connects, refused = "connected to NATS", "give credentials that the server accepts"
	for _, test := range []struct {
		name, url string
		options   options
		logs      string
	}{
		{"a password", byPassword.URL, options{User: "me", Password: "hunter2/@"}, connects},
		{"a password in the URL", "nats://me:hunter2%2F%40@" + byPassword.Address, options{}, connects},
		{"a wrong password", "nats://me:hunter2@" + byPassword.Address, options{}, refused},
		{"no password", byPassword.URL, options{}, refused},
		{"a token", byToken.URL, options{Token: "hunter2"}, connects},
		{"a token in the URL", "nats://hunter2@" + byToken.Address, options{}, connects},
		{"a wrong token", byToken.URL, options{Token: "hunter22"}, refused},
		{"a creds file", byJWT.URL, options{CredentialsFile: credentials}, connects},
		{"another operator's creds file", byJWT.URL, options{CredentialsFile: otherCredentials}, refused},
		{"certificates", byCertificate.URL, options{TLS: mutual}, connects},
		{"no client certificate", byCertificate.URL, options{TLS: rt.Trusting(serverCertificate)}, "--nats-client-cert-path"},
		{"an unknown authority", "tls://" + byCertificate.Address, options{}, "--nats-ca-cert-paths"},
		{"a server without TLS", "tls://hunter2@" + open.Address, options{}, "turn on TLS in the server"},
	} {
		t.Run(test.name, func(t *testing.T) {
			test.options.NATSURLs = []string{test.url}
			r := rt.Launch(t, router.Options{Replicas: test.options})
			rt.Eventually(t, "the log says: "+test.logs, func() bool { return strings.Contains(r.Log.String(), test.logs) })
			rt.Equal(t, "connected", r.Metric("nats_connected") == 1, test.logs == connects)
			rt.Lacks(t, "the log and the routes", r.Log.String()+r.Get("/workers").Body+r.Get("/metrics").Body, "hunter2")
		})
	}
}

package router_test

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"github.com/warmpath/warmpath/internal/replica/natstest"
	"github.com/warmpath/warmpath/router"
)

// newNATSOperator returns a server's settings, and the .creds file of a user whom it accepts.
func newNATSOperator(t *testing.T) (configure func(*server.Options), path string) {
	operator, account, user := must(nkeys.CreateOperator()), must(nkeys.CreateAccount()), must(nkeys.CreateUser())
	accounts := new(server.MemAccResolver)
	equal(t, "storing the account", accounts.Store(must(account.PublicKey()), must(jwt.NewAccountClaims(must(account.PublicKey())).Encode(operator))), nil)
	text := must(jwt.FormatUserConfig(must(jwt.NewUserClaims(must(user.PublicKey())).Encode(account)), must(user.Seed())))
	path = filepath.Join(t.TempDir(), "user.creds")
	equal(t, "saving the file", os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(string(text), "\n", "\r\n")), 0o600), nil)
	return func(o *server.Options) {
		o.TrustedKeys, o.AccountResolver = []string{must(operator.PublicKey())}, accounts
	}, path
}

func TestNATSCredentialsAndTLS(t *testing.T) {
	meanwhile(t)
	serverCertificate, clientCertificate := newCertificate("nats"), newCertificate("router")
	mutual := trusting(serverCertificate)
	mutual.Certificates = []tls.Certificate{clientCertificate}
	operatorMode, credentials := newNATSOperator(t)
	_, strangers := newNATSOperator(t)

	open, byJWT := natstest.Start(t), natstest.Start(t, operatorMode)
	byPassword := natstest.Start(t, func(o *server.Options) { o.Username, o.Password = "me", "hunter2/@" })
	byToken := natstest.Start(t, func(o *server.Options) { o.Authorization = "hunter2" })
	byCertificate := natstest.Start(t, func(o *server.Options) {
		o.TLSConfig = showing(serverCertificate)
		o.TLSConfig.ClientAuth, o.TLSConfig.ClientCAs = tls.RequireAndVerifyClientCert, trusting(clientCertificate).RootCAs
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
		{"another operator's creds file", byJWT.URL, options{CredentialsFile: strangers}, refused},
		{"certificates", byCertificate.URL, options{TLS: mutual}, connects},
		{"no client certificate", byCertificate.URL, options{TLS: trusting(serverCertificate)}, "--nats-client-cert-path"},
		{"an unknown authority", "tls://" + byCertificate.Address, options{}, "--nats-ca-cert-paths"},
		{"a server without TLS", "tls://hunter2@" + open.Address, options{}, "turn on TLS in the server"},
	} {
		t.Run(test.name, func(t *testing.T) {
			test.options.NATSURLs = []string{test.url}
			r := launch(t, router.Options{Replicas: test.options})
			eventually(t, "the log says: "+test.logs, func() bool { return strings.Contains(r.log.String(), test.logs) })
			equal(t, "connected", r.metric("nats_connected") == 1, test.logs == connects)
			lacks(t, "the log and the routes", r.log.String()+r.get("/workers").body+r.get("/metrics").body, "hunter2")
		})
	}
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

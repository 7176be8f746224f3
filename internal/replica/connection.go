package replica

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"math/rand/v2"
	"net"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/replica/protocol"
)

const (
	// natsTimeout bounds a dial, a handshake and a write.
	natsTimeout = 5 * time.Second
	// The client disconnects from a frozen server at the third ping that finds two unanswered.
	pingInterval, maxPingsOut = 2 * time.Second, 2
	// A connection that lasts this long has ended the outage.
	steadyAfter = 10 * time.Second

	// These bound the packets that wait for the inbox, on each of two subjects.
	maxPendingPackets, maxPendingBytes = 1 << 18, 64 << 20
)

// A connection is used once. The client's own reconnecting is off, because it
// hides the causes, and gives up for good after some of them.
type connection struct {
	*nats.Conn
	since      time.Time
	maxPayload int
	// abandon closes the socket. It never blocks.
	abandon context.CancelCauseFunc
}

// keepConnected tries the servers in turn until ctx ends.
func (g *Group) keepConnected(ctx context.Context, receive func([]byte)) {
	var backoff wait.Backoff
	// warned has the servers and fixes that have been logged in this outage.
	warned, lastWasBrief := map[string]bool{}, false
	for turn := rand.IntN(len(g.servers)); ; turn++ {
		server := g.servers[turn%len(g.servers)]
		var announced, steady bool
		err := g.serve(ctx, server, receive, func(age time.Duration) {
			// A link that flaps must not fill the log, nor end it with "connected".
			steady = age > steadyAfter
			if !announced && (steady || !lastWasBrief) {
				announced = true
				g.logger.Info("connected to NATS", "server", server.URL, "group", g.options.Group, "router_id", g.ID())
			}
		})
		if ctx.Err() != nil {
			return
		}
		if announced {
			lastWasBrief = !steady
		}
		if steady {
			clear(warned)
			backoff.Reset()
		}
		if fix := g.fixFor(err); !warned[server.URL+fix] || announced {
			warned[server.URL+fix] = true
			g.logger.Warn("no connection to NATS; routing without the other routers' news, and trying again", "server", server.URL, "error", err, "fix", fix)
		}
		_ = backoff.Sleep(ctx) // the next turn checks ctx
	}
}

// serve connects to the server, and returns why that ended. It calls alive
// once it has connected, and then every second.
func (g *Group) serve(ctx context.Context, server Server, receive func([]byte), alive func(age time.Duration)) error {
	ctx, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	options, err := g.clientOptions(server)
	if err != nil {
		return err
	}
	dialer := &dialer{ctx: ctx}
	conn, err := nats.Connect(server.URL, append(options,
		nats.SetCustomDialer(dialer), nats.SkipHostLookup(),
		nats.ClosedHandler(func(conn *nats.Conn) { abandon(cmp.Or(conn.LastError(), nats.ErrConnectionClosed)) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if errors.Is(err, nats.ErrSlowConsumer) {
				g.warnOnce("slow", "this router cannot keep up with the others' messages and drops some; give it more CPU")
			} else {
				abandon(err)
			}
		}),
	)...)
	if err != nil {
		return cmp.Or(dialer.err, err)
	}
	defer conn.Close()

	var subscriptions []*nats.Subscription
	for _, subject := range []string{g.subjectFor(g.id), g.subjectForAll()} {
		subscription, err := conn.Subscribe(subject, func(message *nats.Msg) { receive(message.Data) })
		if err == nil {
			err = subscription.SetPendingLimits(maxPendingPackets, maxPendingBytes)
		}
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		subscriptions = append(subscriptions, subscription)
	}
	// If the server refuses a subscription, it does so before it answers this.
	if err := cmp.Or(conn.FlushTimeout(natsTimeout), conn.LastError()); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}

	since := time.Now()
	g.connection.Store(&connection{Conn: conn, since: since, maxPayload: int(conn.MaxPayload()), abandon: abandon})
	defer g.connection.Store(nil)
	g.journal.askForSnapshot()
	counted := make([]int, len(subscriptions))
	for ctx.Err() == nil {
		alive(time.Since(since))
		_ = wait.Sleep(ctx, protocol.SnapshotInterval)
		g.countDrops(subscriptions, counted)
	}
	return context.Cause(ctx)
}

func (g *Group) clientOptions(server Server) ([]nats.Option, error) {
	options := []nats.Option{
		nats.Name("warmpath " + g.ID()), nats.NoEcho(), nats.NoReconnect(),
		nats.Timeout(natsTimeout), nats.FlusherTimeout(natsTimeout), nats.PingInterval(pingInterval), nats.MaxPingsOutstanding(maxPingsOut),
		nats.UserInfo(server.user, server.password), nats.Token(server.token),
	}
	if g.options.TLS != nil {
		options = append(options, nats.Secure(g.options.TLS))
	}
	if g.options.CredentialsFile == "" {
		return options, nil
	}
	credentials, err := readCredentials(g.options.CredentialsFile)
	if err != nil {
		return nil, credentialsError{err}
	}
	return append(options, credentials), nil
}

// countDrops adds what each subscription has dropped beyond what is counted.
func (g *Group) countDrops(subscriptions []*nats.Subscription, counted []int) {
	for i, subscription := range subscriptions {
		if dropped, err := subscription.Dropped(); err == nil {
			g.dropped.Add(uint64(dropped - counted[i]))
			counted[i] = dropped
		}
	}
}

// A dialer's sockets close when its context ends. Nothing else interrupts the
// client, which holds its lock while it waits for a frozen server.
type dialer struct {
	ctx context.Context
	// err is kept because the client reports a refusal as "no servers".
	err error
}

func (d *dialer) Dial(network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: natsTimeout}).DialContext(d.ctx, network, address)
	d.err = err
	if err == nil {
		context.AfterFunc(d.ctx, func() { conn.Close() })
	}
	return conn, err
}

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

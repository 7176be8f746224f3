package nats_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/warmpath/warmpath/internal/fleet"
	rt "github.com/warmpath/warmpath/internal/lab/routertest"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/observe/telemetry"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/replica"
)

// Package replica has these limits.
const maxBroadcastBytes, natsTimeout = 512 << 10, 5 * time.Second

// A member is a running Group without workers.
type member struct {
	*replica.Group
	heard chan []byte
	stop  func()

	mu  sync.Mutex
	log strings.Builder
}

func (m *member) Write(line []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.log.Write(line)
}

func (m *member) logged(part string) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return strings.Count(m.log.String(), part)
}

func (m *member) state() record.Replicas {
	var snapshot record.Snapshot
	m.Snapshot(&snapshot)
	return *snapshot.Replicas
}

func join(t *testing.T, url string, options replica.Options) *member {
	t.Helper()
	m := &member{heard: make(chan []byte, 1)}
	logger := slog.New(slog.NewTextHandler(m, nil))
	workers, err := fleet.New(fleet.Options{Pool: pool.New(pool.Options{}), Logger: logger, Observer: telemetry.NewMetrics(telemetry.Options{Logger: logger})}, fleet.Settings{})
	if err != nil {
		t.Fatal(err)
	}
	options.NATSURLs = strings.Fields(url)
	m.Group, err = replica.New(options, logger)
	if err != nil {
		t.Fatal(err)
	}
	m.Listen("topic", func(from string, payload []byte) { m.heard <- append([]byte(from), payload...) })
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { m.Run(ctx, workers) })
	m.stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(m.stop)
	return m
}

func meet(t *testing.T, members ...*member) {
	t.Helper()
	for _, m := range members {
		rt.Eventually(t, "the routers have met", func() bool { return m.state().Connected && m.state().Peers == len(members)-1 })
	}
}

func TestABroadcastReachesTheGroupThroughASmallPayloadLimit(t *testing.T) {
	t.Parallel()
	bus := Start(t, func(o *server.Options) { o.MaxPayload = 4096 })
	from, to, apart := join(t, bus.URL, replica.Options{}), join(t, bus.URL, replica.Options{}), join(t, bus.URL, replica.Options{Group: "other"})
	meet(t, from, to)
	meet(t, apart)
	payload := make([]byte, maxBroadcastBytes)
	rand.Read(payload)
	from.Broadcast("topic", append(payload, 0))
	from.Broadcast("unheard", nil)
	from.Broadcast("topic", payload)
	rt.Eventually(t, "it has arrived", func() bool { return len(to.heard) == 1 })
	if !bytes.Equal(<-to.heard, append([]byte(from.ID()), payload...)) {
		t.Error("the broadcast changed on its way")
	}
	if len(from.heard) > 0 || apart.state().Received > 0 || from.state().Dropped == 0 {
		t.Errorf("the sender heard itself, or is %+v; the other group is %+v", from.state(), apart.state())
	}
}

func TestForeignMessagesAreCountedAndWarnedOfOnce(t *testing.T) {
	t.Parallel()
	bus := Start(t)
	m := join(t, bus.URL, replica.Options{})
	meet(t, m)
	other, err := nats.Connect(bus.URL, nats.Timeout(time.Minute))
	if err != nil {
		t.Fatal(err)
	}
	defer other.Close()
	for _, message := range []string{"wp\x02 a later release's", "hello", "wp\x03", ""} {
		if err := other.Publish("warmpath.default.all", []byte(message)); err != nil {
			t.Fatal(err)
		}
	}
	rt.Eventually(t, "all are rejected", func() bool { return m.state().Rejected == 4 })
	m.stop()
	if m.logged("another version") != 1 || m.logged("not a router's message") != 1 {
		t.Errorf("the log is:\n%s", m.log.String())
	}
}

func TestAnyOfSeveralServersWillDo(t *testing.T) {
	t.Parallel()
	first, second := Start(t), Start(t)
	first.Stop()
	a, b := join(t, first.URL+" "+second.URL, replica.Options{}), join(t, second.URL+" "+first.URL, replica.Options{})
	meet(t, a, b)
	second.Stop()
	rt.Eventually(t, "both are cut off", func() bool { return !a.state().Connected && !b.state().Connected })
	first.Restart()
	meet(t, a, b, join(t, first.URL, replica.Options{}))
}

func TestAFrozenServerIsGivenUpAndHoldsUpNoShutdown(t *testing.T) {
	t.Parallel()
	bus := Start(t)
	idle, writing := join(t, bus.URL, replica.Options{}), join(t, bus.URL, replica.Options{})
	meet(t, idle, writing)
	bus.Freeze()
	connecting := join(t, bus.URL, replica.Options{})
	payload := make([]byte, maxBroadcastBytes)
	rt.Eventually(t, "the socket and the queue are full", func() bool {
		writing.Broadcast("unheard", payload)
		return writing.state().Dropped > 0
	})
	for _, m := range []*member{writing, connecting} {
		began := time.Now()
		m.stop()
		if time.Since(began) > natsTimeout-time.Second {
			t.Errorf("stopping took %v, as if it had waited for the server", time.Since(began))
		}
	}
	rt.Eventually(t, "the server is given up", func() bool { return idle.logged("no connection to NATS") > 0 && idle.state().Peers == 0 })
	bus.Thaw()
	meet(t, idle, join(t, bus.URL, replica.Options{}))
}

func TestAMissingPermissionIsNamedOnce(t *testing.T) {
	t.Parallel()
	only := func(subject string) *server.SubjectPermission {
		return &server.SubjectPermission{Allow: []string{subject}}
	}
	bus := Start(t, func(o *server.Options) {
		o.Users = []*server.User{
			{Username: "good", Password: "p", Permissions: &server.Permissions{Publish: only("warmpath.default.>"), Subscribe: only("warmpath.default.>")}},
			{Username: "mute", Password: "p", Permissions: &server.Permissions{Publish: only("other")}},
			{Username: "deaf", Password: "p", Permissions: &server.Permissions{Subscribe: only("other")}},
		}
	})
	as := func(user string) *member { return join(t, bus.URL, replica.Options{User: user, Password: "p"}) }
	refused := []*member{as("mute"), as("deaf")}
	meet(t, as("good"), as("good"))
	const fix = "publish and subscribe to warmpath.default.>"
	for _, m := range refused {
		rt.Eventually(t, "the fix is named", func() bool { return m.logged(fix) > 0 })
	}
	rt.Eventually(t, "it has tried again", func() bool { return refused[0].state().Sent >= 3 })
	// It has connected each time, but only until its first message.
	m := refused[0]
	m.stop()
	if m.logged(fix) != 1 || m.logged("connected to NATS") != 1 {
		t.Errorf("the log is:\n%s", m.log.String())
	}
}

func TestAConnectionAfterABriefOneIsLoggedOnceItHasLasted(t *testing.T) {
	t.Parallel()
	bus := Start(t)
	m := join(t, bus.URL, replica.Options{})
	rt.Eventually(t, "the connection is logged", func() bool { return m.logged("connected to NATS") == 1 })
	bus.Restart()
	rt.Eventually(t, "the next is logged", func() bool { return m.logged("connected to NATS") == 2 })
	warnings := m.logged("no connection to NATS")
	bus.Stop()
	rt.Eventually(t, "its end is logged", func() bool { return m.logged("no connection to NATS") > warnings })
}

func TestARouterThatCannotKeepUpDropsMessagesAndRecovers(t *testing.T) {
	t.Parallel()
	bus := Start(t)
	from, slow := join(t, bus.URL, replica.Options{}), join(t, bus.URL, replica.Options{})
	meet(t, from, slow)
	// Its listener has room for one, and holds up the inbox with the second.
	from.Broadcast("topic", nil)
	from.Broadcast("topic", nil)
	release := sync.OnceFunc(func() {
		<-slow.heard
		<-slow.heard
	})
	defer release()
	payload := make([]byte, maxBroadcastBytes)
	before := slow.state().Dropped
	rt.Eventually(t, "it drops messages", func() bool {
		from.Broadcast("unheard", payload)
		return slow.logged("cannot keep up") == 1
	})
	rt.Eventually(t, "they are counted", func() bool { return slow.state().Dropped > before })
	release()
	meet(t, from, slow, join(t, bus.URL, replica.Options{}))
}

func TestASeedFileIsReadAgainForEachConnection(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "user.nk")
	save := func(key nkeys.KeyPair) {
		seed, _ := key.Seed()
		if err := os.WriteFile(path, []byte("\ufeff\r\n"+string(seed)+"\r\n\r\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	revoked, _ := nkeys.CreateUser()
	current, _ := nkeys.CreateUser()
	public, _ := current.PublicKey()
	bus := Start(t, func(o *server.Options) { o.Nkeys = []*server.NkeyUser{{Nkey: public}} })
	save(revoked)
	m := join(t, bus.URL, replica.Options{CredentialsFile: path})
	rt.Eventually(t, "it is refused", func() bool { return m.logged("credentials that the server accepts") == 1 })
	save(current)
	meet(t, m)
}

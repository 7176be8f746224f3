package zmqtest

import (
	"strconv"
	"testing"
)

// Options configures a Publisher. The zero value is a current SGLang with replay.
type Options struct {
	Topic    string
	NoReplay bool
	// OldReplay leaves the topic out of replies, as SGLang did up to 0.5.21.
	OldReplay bool
	// BufferBatches is how many are kept for replay. Zero means 10,000.
	BufferBatches int
	// PlainPub uses a PUB socket, not an XPUB. AwaitSubscriber then cannot be used.
	PlainPub bool
	// HeartbeatMillis makes it PING this often, and drop a peer that misses a hundred.
	HeartbeatMillis int
}

// Publisher numbers payloads from 0 and publishes them, as an SGLang worker does.
type Publisher struct {
	// Address and ReplayAddress are host:port. With NoReplay, the second is empty.
	Address, ReplayAddress string

	settings settings
	process  *process
}

// Start runs a publisher until the test ends.
func Start(t testing.TB, options Options) *Publisher {
	t.Helper()
	process, bound := launch(t, settings{Options: options})
	p := &Publisher{
		Address:  "127.0.0.1:" + strconv.Itoa(bound.Port),
		settings: settings{Options: options, Port: bound.Port, ReplayPort: bound.ReplayPort},
		process:  process,
	}
	if !options.NoReplay {
		p.ReplayAddress = "127.0.0.1:" + strconv.Itoa(bound.ReplayPort)
	}
	return p
}

// Port is that of Address.
func (p *Publisher) Port() int { return p.settings.Port }

// ReplayPort is that of ReplayAddress, or zero.
func (p *Publisher) ReplayPort() int { return p.settings.ReplayPort }

// AwaitSubscriber returns once there has been one more subscription than was
// awaited before. Until then, what is sent may reach nobody.
func (p *Publisher) AwaitSubscriber() { p.process.do("await") }

// Send publishes the next batch.
func (p *Publisher) Send(payload []byte) { p.process.do("send", payload) }

// Drop keeps the next batches for replay, but does not send them.
func (p *Publisher) Drop(payloads ...[]byte) { p.process.do("drop", payloads...) }

// Lose uses up a sequence number.
func (p *Publisher) Lose() { p.process.do("lose", nil) }

// SendFrames publishes any message, outside the sequence.
func (p *Publisher) SendFrames(frames ...[]byte) { p.process.do("raw", frames...) }

// Stop kills the process.
func (p *Publisher) Stop() { p.process.kill() }

// Restart runs a new process on the same ports, with an empty buffer and from sequence 0.
func (p *Publisher) Restart() {
	p.process.t.Helper()
	p.Stop()
	p.process, _ = launch(p.process.t, p.settings)
}

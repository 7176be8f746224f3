// Package zmq speaks as much of ZeroMQ as cache events need: ZMTP 3.0 over TCP,
// with no security. SUB and DEALER sockets dial one peer, and leave redialling
// to their caller. PUB and ROUTER sockets listen.
package zmq

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"time"
)

const (
	// MaxMessageBytes bounds what a dialled peer may send. A prompt of a million
	// tokens at page size 1 is 14 MB of events, or 50 MB at an event a page.
	MaxMessageBytes = 128 << 20
	maxFrames       = 16
	// ZMTP's own bound on what a PING asks to have echoed.
	maxPingContextBytes = 16
)

// A peer's host that vanishes is noticed in 20 s. The peer's kernel answers
// these probes, so a frozen process is not.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 5 * time.Second, Count: 3}

// Errors after which a connection is of no more use, as after any other.
var (
	ErrProtocol = errors.New("ZeroMQ protocol error")
	ErrTooLarge = errors.New("ZeroMQ message too large")
)

// Conn is a connection to one peer. It closes when the context that it was made
// with ends. One goroutine may receive while others send or close.
type Conn struct {
	conn         net.Conn
	in           *bufio.Reader
	messageBytes int
	release      func() bool
}

// DialSub connects to a PUB socket at host:port, and subscribes to the messages
// whose first frame starts with topic. The peer does the filtering, and does
// not say when it has begun to send. timeout covers all of this.
func DialSub(ctx context.Context, address, topic string, timeout time.Duration) (*Conn, error) {
	c, err := dial(ctx, address, subRole, timeout)
	if err != nil {
		return nil, err
	}
	if err := c.Send(append([]byte{subscribe}, topic...)); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// DialDealer connects to a ROUTER socket at host:port, within timeout.
func DialDealer(ctx context.Context, address string, timeout time.Duration) (*Conn, error) {
	return dial(ctx, address, dealerRole, timeout)
}

func dial(ctx context.Context, address string, ours role, timeout time.Duration) (*Conn, error) {
	dialer := net.Dialer{Deadline: time.Now().Add(timeout), KeepAliveConfig: keepAlive}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return open(ctx, conn, ours, MaxMessageBytes, dialer.Deadline)
}

// open takes conn over, and closes it if the handshake fails.
func open(ctx context.Context, conn net.Conn, ours role, messageBytes int, deadline time.Time) (*Conn, error) {
	c := &Conn{conn: conn, in: bufio.NewReader(conn), messageBytes: messageBytes}
	c.release = context.AfterFunc(ctx, func() { _ = conn.Close() })
	c.SetDeadline(deadline)
	if err := c.handshake(ours); err != nil {
		c.Close()
		return nil, fmt.Errorf("ZeroMQ handshake with %s: %w", conn.RemoteAddr(), err)
	}
	c.SetDeadline(time.Time{})
	return c, nil
}

// Receive returns the frames of the next message, which the caller may keep.
// It answers heartbeats while it waits.
func (c *Conn) Receive() ([][]byte, error) {
	frames := make([][]byte, 0, 4)
	for room := c.messageBytes; len(frames) < maxFrames; {
		flags, body, err := readFrame(c.in, room)
		if err != nil {
			return nil, err
		}
		if flags&commandFlag != 0 {
			if err := c.handleCommand(body); err != nil {
				return nil, err
			}
			continue
		}
		frames, room = append(frames, body), room-len(body)
		if flags&moreFlag == 0 {
			return frames, nil
		}
	}
	return nil, fmt.Errorf("%w: more than %d frames", ErrTooLarge, maxFrames)
}

// handleCommand ignores a command that it does not know.
func (c *Conn) handleCommand(command []byte) error {
	const timeToLiveBytes = 2
	switch name, data, _ := cutSizedString(command); {
	case name == "PING" && len(data) >= timeToLiveBytes:
		echo := data[timeToLiveBytes:]
		return c.write(appendCommand(nil, "PONG", echo[:min(len(echo), maxPingContextBytes)]))
	case name == "ERROR":
		reason, _, _ := cutSizedString(data)
		return fmt.Errorf("%w: the peer reports %q", ErrProtocol, reason)
	}
	return nil
}

// Send writes one message.
func (c *Conn) Send(frames ...[]byte) error { return c.write(encodeMessage(frames)) }

// write relies on a TCP connection never mixing the bytes of two writes.
func (c *Conn) write(whole []byte) error {
	_, err := c.conn.Write(whole)
	return err
}

// SetDeadline bounds Receive and Send. The zero time lifts the bound.
func (c *Conn) SetDeadline(deadline time.Time) {
	_ = c.conn.SetDeadline(deadline) // fails only once closed, which the next call reports
}

// Close ends any Receive or Send. It may be called again.
func (c *Conn) Close() {
	c.release()
	_ = c.conn.Close() // nothing is left to do about an error
}

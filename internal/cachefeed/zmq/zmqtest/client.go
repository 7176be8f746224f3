package zmqtest

import "testing"

// Client is a socket that dials a loopback port, until the test ends.
type Client struct{ process *process }

// Sub subscribes to topic.
func Sub(t testing.TB, port int, topic string) *Client {
	t.Helper()
	process, _ := launch(t, settings{Client: "SUB", Port: port, Options: Options{Topic: topic}})
	return &Client{process}
}

// Dealer dials a ROUTER.
func Dealer(t testing.TB, port int) *Client {
	t.Helper()
	process, _ := launch(t, settings{Client: "DEALER", Port: port})
	return &Client{process}
}

// Send sends one message.
func (c *Client) Send(frames ...[]byte) { c.process.do("send", frames...) }

// Receive fails the test if no message comes in 30 s.
func (c *Client) Receive() [][]byte { return c.process.do("receive").Frames }

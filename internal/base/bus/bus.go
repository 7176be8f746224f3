// Package bus names what a part of the router needs in order to reach its like in other routers.
package bus

// A Bus carries messages to the other routers. It may lose them.
type Bus interface {
	Broadcast(topic string, payload []byte)
	Listen(topic string, handle func(from string, payload []byte))
}

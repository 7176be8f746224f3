package engine

// Listeners is what an Engine implements too if a server's ranks may each have a port of their own.
// Such a port is a worker with one rank.
type Listeners interface {
	// Listener is zero for a worker that serves all its server's ranks.
	Listener(*Info) Listener
}

// A Listener is one port of a server that has one for each rank.
type Listener struct {
	// Port is its own, and Ports are all those on its machine, in the order of their ranks.
	Port  int
	Ports []int
	// Circle, if set, is the same for listeners that pass a trainer's commands on to one another.
	Circle string
	// Spread says that those are on several machines.
	Spread bool
}

// ListenerOf takes any engine, and info that may be nil.
func ListenerOf(e Engine, info *Info) Listener {
	if listeners, able := e.(Listeners); able && info != nil {
		return listeners.Listener(info)
	}
	return Listener{}
}

package fleet

import (
	"net"
	"net/url"
	"slices"
	"strconv"

	"github.com/warmpath/warmpath/internal/engine"
)

// A server may have a port for each rank. Each is a member, and whoever lists the first has listed those on its machine.

// noteListener follows a reading of the member's metadata.
func (m *member) noteListener(earlier *engine.Info) {
	if m.state.Info == earlier {
		return
	}
	listener := engine.ListenerOf(m.engine.Current(), m.state.Info)
	ports := portURLs(m.url, listener)
	if earlier == nil && ports == nil && len(listener.Ports) > 1 {
		m.fleet.options.Logger.Warn("a worker has a port for each rank, and is reached on another port than its own; list each rank's URL", "worker", m.url)
	}
	if !slices.Equal(ports, m.ports) {
		m.ports = ports
		m.fleet.reconcile(false)
	}
}

// portURLs is nil unless the ports can be reached as they are. The host is never the worker's to name.
func portURLs(workerURL string, listener engine.Listener) (urls []string) {
	address, _ := url.Parse(workerURL) // it has been checked
	if len(listener.Ports) < 2 || address.Port() != strconv.Itoa(listener.Port) {
		return nil
	}
	for _, port := range listener.Ports {
		address.Host = net.JoinHostPort(address.Hostname(), strconv.Itoa(port))
		urls = append(urls, address.String())
	}
	return urls
}

// serverURLs returns those of all a member's ranks, which it cannot tell itself until it has answered.
func (f *Fleet) serverURLs(m *member) []string {
	for _, other := range f.members {
		if slices.Contains(other.ports, m.url) {
			return other.ports
		}
	}
	return []string{m.url}
}

// otherRanks returns the specs that come with those that are listed.
func (f *Fleet) otherRanks(listed []Spec) (others []Spec) {
	for _, m := range f.members {
		if len(m.ports) == 0 || m.ports[0] != m.url {
			continue
		}
		if at := slices.IndexFunc(listed, func(spec Spec) bool { return spec.URL == m.url }); at >= 0 {
			spec := listed[at]
			m.changes.Apply(&spec)
			for _, spec.URL = range m.ports[1:] {
				others = append(others, spec)
			}
		}
	}
	return others
}

// circle is the same for the members that pass a trainer's commands on to one another, and for most their own.
func (m Member) circle() string {
	switch listener := engine.ListenerOf(m.Engine, m.Info); {
	case listener.Circle == "":
		return m.URL
	case listener.Spread:
		return listener.Circle
	default:
		address, _ := url.Parse(m.URL) // containers on two machines may know themselves by one address
		return address.Hostname() + listener.Circle
	}
}

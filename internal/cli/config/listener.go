package config

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/warmpath/warmpath/internal/cli/flags"
)

// Listener is an address to listen on, and the flags that set it.
type Listener struct {
	Host string
	// Port is 0 for any free one.
	Port               int
	HostFlag, PortFlag string
}

// Address is the form that net.Listen takes.
func (l Listener) Address() string {
	return net.JoinHostPort(l.bareHost(), strconv.Itoa(l.Port))
}

func (l Listener) bareHost() string { return strings.Trim(l.Host, "[]") }

func (l *Listener) declare(fs *flags.Set, serves string) {
	fs.String(&l.Host, l.HostFlag, "Address on which to serve "+serves).Check(l.checkHost).Placeholder("HOST")
	fs.Int(&l.Port, l.PortFlag, "Port on which to serve "+serves+"; 0 takes any free one").Range(0, maxPort)
}

func (l *Listener) checkHost(host string) error {
	if _, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil || consistsOf(host, "-._") {
		return nil
	}
	return fmt.Errorf("%s is not an address or a host name; write one such as 0.0.0.0, and give the port in --%s", flags.Quote(host), l.PortFlag)
}

// covers reports whether a connection to host and port surely arrives here.
func (l Listener) covers(host string, port int) bool {
	if port == 0 || port != l.Port {
		return false
	}
	own, other := localAddress(l.bareHost()), localAddress(host)
	return host == l.bareHost() || own.IsValid() && own == other || own.IsUnspecified() && (other.IsLoopback() || other.IsUnspecified())
}

// isLoopback is false for a name that only DNS could resolve.
func (l Listener) isLoopback() bool { return localAddress(l.bareHost()).IsLoopback() }

// localAddress resolves what needs no DNS. It is the zero Addr for other names.
func localAddress(host string) netip.Addr {
	if strings.EqualFold(host, "localhost") {
		host = "127.0.0.1"
	}
	address, _ := netip.ParseAddr(host)
	return address
}

func (s *settings) resolveListeners(c *Config) error {
	if c.API.covers(c.Metrics.bareHost(), c.Metrics.Port) || c.Metrics.covers(c.API.bareHost(), c.API.Port) {
		return flags.Usagef("%s and %s are both %d; change one", s.flags.Origin(c.API.PortFlag), s.flags.Origin(c.Metrics.PortFlag), c.API.Port)
	}
	return nil
}

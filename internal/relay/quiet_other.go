//go:build !unix

package relay

import "net"

// isQuiet cannot look without waiting here, so the idle timeout alone guards reuse.
func isQuiet(net.Conn) bool { return true }

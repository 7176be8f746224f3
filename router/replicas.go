package router

import (
	"crypto/tls"
	"fmt"
	"log/slog"

	"github.com/warmpath/warmpath/internal/replica"
)

// ReplicaOptions says how to reach the other routers, with which this one then
// shares its placements and its load. All must name their workers by the same
// URLs. While NATS cannot be reached, the router serves alone and keeps trying.
type ReplicaOptions struct {
	// NATSURLs lists the servers of one NATS cluster, as nats:// or tls:// URLs.
	// A URL may hold a user and password, or a token. Nil means no sharing.
	NATSURLs []string
	// Group keeps apart sets of routers that use one cluster. Empty means "default".
	Group string

	// At most one kind of credentials may be given, here or in the URLs.
	User, Password, Token string
	// CredentialsFile is a .creds file or an NKey seed. It is read again for each connection.
	CredentialsFile string
	// TLS, if set, is used with every server. If not, TLS is used where a URL or
	// the server asks for it, and trusts the system's certificate authorities.
	TLS *tls.Config
}

func (o ReplicaOptions) group(logger *slog.Logger) (*replica.Group, error) {
	group, err := replica.New(replica.Options(o), logger)
	if err != nil {
		return nil, fmt.Errorf("router: Replicas: %w", err)
	}
	return group, nil
}

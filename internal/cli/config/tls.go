package config

import (
	"crypto/tls"
	"fmt"
	"slices"
	"time"

	"github.com/warmpath/warmpath/internal/cli/flags"
)

// keyPairFiles is a certificate and its key, and the flags that name them.
type keyPairFiles struct {
	certificate, key         string
	certificateFlag, keyFlag string
}

func (s *settings) declareTLS() {
	fs := s.flags
	fs.Group("TLS")
	s.serverPair.declare(fs, "PEM certificate with which --port serves https")
	fs.Strings(&s.authorities, "ca-cert-paths", "PEM certificates to trust for https workers, besides the system's").Placeholder("FILE")
	s.clientPair.declare(fs, "PEM certificate to present to https workers")
}

func (p *keyPairFiles) declare(fs *flags.Set, help string) {
	fs.String(&p.certificate, p.certificateFlag, help).Placeholder("FILE")
	fs.String(&p.key, p.keyFlag, "That certificate's PEM key").Placeholder("FILE")
}

func (s *settings) resolveTLS(c *Config) error {
	certificates, err := s.loadKeyPair(c, s.serverPair)
	if err != nil {
		return err
	}
	if certificates != nil {
		c.Router.TLS = &tls.Config{Certificates: certificates}
	}
	c.Router.WorkerTLS, err = s.clientTLS(c, s.clientPair, "ca-cert-paths", s.authorities)
	return err
}

// clientTLS returns nil if neither a certificate nor an authority is given.
func (s *settings) clientTLS(c *Config, pair keyPairFiles, authoritiesFlag string, authorities []string) (*tls.Config, error) {
	certificates, err := s.loadKeyPair(c, pair)
	if err != nil || certificates == nil && len(authorities) == 0 {
		return nil, err
	}
	roots, err := s.flags.LoadAuthorities(authoritiesFlag, authorities)
	return &tls.Config{RootCAs: roots, Certificates: certificates}, err
}

// loadKeyPair returns nil if neither flag is given. An empty path is an error,
// so that a template that failed to expand does not turn TLS off.
func (s *settings) loadKeyPair(c *Config, files keyPairFiles) ([]tls.Certificate, error) {
	both := s.flags.Origin(files.certificateFlag) + " and " + s.flags.Origin(files.keyFlag)
	switch given := s.flags.Given(files.certificateFlag); {
	case given != s.flags.Given(files.keyFlag):
		return nil, flags.Usagef("%s go together; give both or neither", both)
	case !given:
		return nil, nil
	}
	certificate, err := s.flags.ReadPEM(files.certificateFlag, files.certificate)
	if err != nil {
		return nil, err
	}
	key, err := s.flags.ReadPEM(files.keyFlag, files.key)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return nil, flags.Usagef("%s: %w; give a PEM certificate and its unencrypted key", both, err)
	}
	if pair.Leaf != nil && time.Now().After(pair.Leaf.NotAfter) {
		then := "restart"
		if slices.Contains(reloadable, files.certificateFlag) {
			then = "send SIGHUP"
		}
		c.Warnings = append(c.Warnings, fmt.Sprintf("%s: the certificate expired on %s; renew it and %s",
			s.flags.Origin(files.certificateFlag), pair.Leaf.NotAfter.Format(time.DateOnly), then))
	}
	return []tls.Certificate{pair}, nil
}

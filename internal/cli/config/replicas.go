package config

import (
	"errors"
	"net/url"
	"regexp"
	"strings"

	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/internal/replica"
	"github.com/warmpath/warmpath/router"
)

type natsSettings struct {
	servers     []replica.Server
	authorities []string
	clientPair  keyPairFiles
}

func (s *settings) declareReplicas() {
	fs, o := s.flags, &s.router.Replicas
	fs.Group("Replicas")
	fs.Each(s.addNATSURLs, "nats-url", "NATS servers through which routers share placements and load, as nats://HOST:4222 or tls://HOST:4222").
		Secret().Words().Placeholder("URL")
	fs.String(&o.Group, "nats-group", "Only routers with the same group share").Check(replica.CheckGroup).Placeholder("NAME")
	fs.String(&o.User, "nats-user", "The NATS user").Placeholder("NAME")
	fs.String(&o.Password, "nats-password", "That user's password").Secret().Check(checkExpanded).Placeholder("PASSWORD")
	fs.String(&o.Token, "nats-token", "A NATS token").Secret().Check(checkExpanded).Placeholder("TOKEN")
	fs.String(&o.CredentialsFile, "nats-credentials-path", "A .creds file or an NKey seed, read again for each connection").Placeholder("FILE")
	fs.Strings(&s.nats.authorities, "nats-ca-cert-paths", "PEM certificates to trust for NATS, besides the system's").Placeholder("FILE")
	s.nats.clientPair.declare(fs, "PEM certificate to present to NATS")
}

// NATS's own tools separate URLs with commas. A password may hold one too.
var commaBeforeURL = regexp.MustCompile(`(?i)([^,]),((nats|tls)://|$)`)

func (s *settings) addNATSURLs(text string) error {
	for address := range strings.FieldsSeq(commaBeforeURL.ReplaceAllString(text, "$1 $2")) {
		server, err := replica.ParseServer(address)
		if err != nil {
			return err
		}
		s.nats.servers = append(s.nats.servers, server)
		s.router.Replicas.NATSURLs = append(s.router.Replicas.NATSURLs, address)
	}
	return nil
}

func checkExpanded(secret string) error {
	if unexpandedVariable.MatchString(secret) {
		return errors.New("it is a variable that nothing expanded; give the value itself")
	}
	return nil
}

func (s *settings) resolveReplicas(c *Config) error {
	o := &c.Router.Replicas
	if len(o.NATSURLs) == 0 {
		*o = router.ReplicaOptions{}
		return nil
	}
	hasCredentials, err := s.checkNATSCredentials()
	if err != nil {
		return err
	}
	o.TLS, err = s.clientTLS(c, s.nats.clientPair, "nats-ca-cert-paths", s.nats.authorities)
	if err != nil {
		return err
	}
	for _, server := range s.nats.servers {
		address, _ := url.Parse(server.URL) // ParseServer wrote it
		switch {
		case Listener{Host: address.Hostname()}.isLoopback():
		case !hasCredentials && !s.flags.Given("nats-client-cert-path"):
			c.Warnings = append(c.Warnings, "NATS is used without credentials, so anyone who can reach it can read hashes of prompts and steer requests; "+
				"set --nats-user and --nats-password, --nats-token or --nats-credentials-path")
			return nil
		case o.TLS == nil && address.Scheme != "tls":
			c.Notes = append(c.Notes, "unless NATS asks for TLS, its credentials and hashes of prompts cross the network in the clear; write tls:// in "+
				s.flags.Origin("nats-url"))
			return nil
		}
	}
	return nil
}

func (s *settings) checkNATSCredentials() (given bool, err error) {
	o, origin := s.router.Replicas, s.flags.Origin
	if (o.User == "") != (o.Password == "") {
		return false, flags.Usagef("%s and %s go together; give both or neither", origin("nats-user"), origin("nats-password"))
	}
	var ways []string
	for _, server := range s.nats.servers {
		if server.HasCredentials() {
			ways = []string{origin("nats-url")}
		}
	}
	for _, name := range []string{"nats-password", "nats-token", "nats-credentials-path"} {
		if s.flags.Given(name) {
			ways = append(ways, origin(name))
		}
	}
	if len(ways) > 1 {
		return false, flags.Usagef("%s and %s both give credentials; remove one of the two", ways[0], ways[1])
	}
	if s.flags.Given("nats-credentials-path") {
		if seedOrJWT.MatchString(o.CredentialsFile) { // The usual error would quote it.
			return false, flags.Usagef("%s holds the credentials themselves; give the path of a file with that text", origin("nats-credentials-path"))
		}
		if err := replica.CheckCredentials(o.CredentialsFile); err != nil {
			return false, s.flags.FileError("nats-credentials-path", o.CredentialsFile, err, "a .creds file, or one with an NKey seed")
		}
	}
	return len(ways) > 0, nil
}

var seedOrJWT = regexp.MustCompile(`-----BEGIN|S[A-Z2-7]{57}`)

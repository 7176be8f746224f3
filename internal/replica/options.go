package replica

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// DefaultGroup is the group of routers that name none.
const DefaultGroup = "default"

const defaultPort = "4222"

// Options is router.ReplicaOptions, which has the meaning of each field.
type Options struct {
	NATSURLs              []string
	Group                 string
	User, Password, Token string
	CredentialsFile       string
	TLS                   *tls.Config
}

// A Server is one NATS server, and the credentials that were in its URL.
type Server struct {
	// URL holds no secret.
	URL                   string
	user, password, token string
}

// HasCredentials reports whether the URL had a password or a token.
func (s Server) HasCredentials() bool { return s.user+s.token != "" }

// ParseServer reads a NATS URL. Its errors quote no part of it, since a
// password that is not escaped may be taken for any part.
func ParseServer(text string) (Server, error) {
	const form = "write nats://HOST:4222, or tls://HOST:4222 for TLS"
	scheme, _, _ := strings.Cut(strings.ToLower(text), "://")
	if scheme != "nats" && scheme != "tls" {
		return Server{}, errors.New("a URL does not start with nats:// or tls://; " + form)
	}
	address, err := url.Parse(text)
	if err != nil || address.Hostname() == "" || strings.Contains(address.Host, ",") ||
		strings.Trim(address.Path, "/") != "" || strings.ContainsAny(text, "?#") {
		return Server{}, errors.New("a URL cannot be read, or has more than a host and a port; " + form + ", and percent-encode any password in it")
	}
	port := cmp.Or(address.Port(), defaultPort)
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return Server{}, errors.New("a URL's port is not from 1 to 65535; " + form)
	}
	server := Server{URL: scheme + "://" + net.JoinHostPort(address.Hostname(), port)}
	password, hasPassword := address.User.Password()
	switch {
	case !hasPassword:
		server.token = address.User.Username()
	case password == "" || address.User.Username() == "":
		return Server{}, errors.New("a URL has an empty user or password; write nats://USER:PASSWORD@HOST:4222, or nats://TOKEN@HOST:4222")
	default:
		server.user, server.password = address.User.Username(), password
	}
	return server, nil
}

var groupName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

// CheckGroup refuses a name that cannot be one part of a NATS subject.
func CheckGroup(name string) error {
	if !groupName.MatchString(name) {
		return fmt.Errorf("%.80q is not a group's name; give 1 to 64 letters, digits, - and _", name)
	}
	return nil
}

// servers checks the options, and gives each server its credentials.
func (o *Options) servers() (servers []Server, err error) {
	if err := CheckGroup(o.Group); err != nil {
		return nil, err
	}
	if (o.User == "") != (o.Password == "") {
		return nil, errors.New("a user and a password go together; give both or neither")
	}
	if o.CredentialsFile != "" {
		if err := CheckCredentials(o.CredentialsFile); err != nil {
			return nil, fmt.Errorf("the credentials file: %w", err)
		}
	}
	for _, text := range o.NATSURLs {
		server, err := ParseServer(text)
		if err != nil {
			return nil, err
		}
		ways := 0
		for _, given := range []bool{server.HasCredentials(), o.User != "", o.Token != "", o.CredentialsFile != ""} {
			if given {
				ways++
			}
		}
		if ways > 1 {
			return nil, errors.New("credentials are given in two ways; keep one of a user and password, a token, a file, and those in a URL")
		}
		if !server.HasCredentials() {
			server.user, server.password, server.token = o.User, o.Password, o.Token
		}
		servers = append(servers, server)
	}
	return servers, nil
}

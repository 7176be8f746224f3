package command

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/base/defaults"
	"github.com/warmpath/warmpath/internal/base/keys"
	"github.com/warmpath/warmpath/internal/base/text"
	"github.com/warmpath/warmpath/internal/cli/flags"
)

var defaultRouterURL = fmt.Sprint("http://127.0.0.1:", defaults.Port)

// The longest reply is the list of experiments: 32, of 2,000 periods each.
const maxOperatorReplyBytes = 32 << 20

// OperatorFlags say how a subcommand reaches a running router. Call Declare,
// parse the flags, and then call Client.
type OperatorFlags struct {
	flags       *flags.Set
	url, key    string
	authorities []string
	timeout     time.Duration
}

// Declare adds the flags to fs.
func (o *OperatorFlags) Declare(fs *flags.Set) {
	o.flags, o.url, o.timeout = fs, defaultRouterURL, 30*time.Second
	fs.Group("Router")
	fs.String(&o.url, "url", "The running router; also read from WARMPATH_URL").Placeholder("URL")
	fs.Alias("router-url", "url")
	fs.String(&o.key, "admin-api-key", "The key for its operator's routes; else WARMPATH_ADMIN_API_KEY, else WARMPATH_API_KEY").
		Secret().Check(keys.Check).Placeholder("KEY")
	fs.Alias("api-key", "admin-api-key")
	fs.Strings(&o.authorities, "ca-cert-paths", "PEM certificates to trust for an https router, besides the system's").Placeholder("FILE")
	fs.Seconds(&o.timeout, "timeout-secs", "Longest wait for one reply").Positive()
}

// Client takes what the flags left out from environ. The caller closes it.
func (o *OperatorFlags) Client(environ []string) (*OperatorClient, error) {
	address := o.url
	if !o.flags.Given("url") {
		address = cmp.Or(firstLineOf(environ, "WARMPATH_URL"), address)
	}
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	base, err := url.Parse(address)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" || base.User != nil || base.RawQuery != "" {
		return nil, flags.Usagef("--url is not a router's address; write one such as %s, with no user or query", defaultRouterURL)
	}
	// People paste the clients' base URL, or the dashboard's.
	base.Fragment, base.Path = "", strings.TrimSuffix(strings.TrimSuffix(strings.TrimRight(base.Path, "/"), "/v1"), "/warmpath")
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment}
	if len(o.authorities) > 0 {
		roots, err := o.flags.LoadAuthorities("ca-cert-paths", o.authorities)
		if err != nil {
			return nil, err
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	return &OperatorClient{
		URL: base.String(),
		key: cmp.Or(o.key, firstLineOf(environ, "WARMPATH_ADMIN_API_KEY"), firstLineOf(environ, "WARMPATH_API_KEY")),
		http: &http.Client{
			Transport: transport, Timeout: o.timeout,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}, nil
}

// firstLineOf reads a variable. One that lists keys has a key on each line.
func firstLineOf(environ []string, variable string) string {
	for _, entry := range environ {
		if value, ok := strings.CutPrefix(entry, variable+"="); ok {
			line, _, _ := strings.Cut(strings.TrimSpace(value), "\n")
			return strings.TrimSpace(line)
		}
	}
	return ""
}

// An OperatorClient calls the operator's routes of a running router.
type OperatorClient struct {
	URL, key string
	http     *http.Client
}

// A RouterRefusal is a reply whose status is not 2xx.
type RouterRefusal struct {
	Status  int
	message string
}

func (r *RouterRefusal) Error() string { return r.message }

// Close drops the idle connections.
func (c *OperatorClient) Close() { c.http.CloseIdleConnections() }

// Call sends body, unless it is nil, as JSON, and decodes the reply into reply.
// It also returns the reply's own bytes, for --json. The path must be escaped.
func (c *OperatorClient) Call(ctx context.Context, method, path string, body, reply any) (raw []byte, err error) {
	if body != nil {
		raw, err = json.Marshal(body)
		if err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, c.URL+path, bytes.NewReader(raw))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.key != "" {
		request.Header.Set("Authorization", "Bearer "+c.key)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, c.unreachable(err)
	}
	defer response.Body.Close()
	raw, err = io.ReadAll(io.LimitReader(response.Body, maxOperatorReplyBytes))
	if err != nil {
		return nil, c.unreachable(err)
	}
	if response.StatusCode/100 != 2 {
		return nil, c.refusal(response.StatusCode, raw)
	}
	if json.Unmarshal(raw, reply) != nil {
		return nil, fmt.Errorf("%s did not answer as a warmpath router of this version does; check --url", c.URL)
	}
	return raw, nil
}

func (c *OperatorClient) unreachable(err error) error {
	fix := "start it, or give its address with --url"
	if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); unknown {
		fix = "give its certificate authority with --ca-cert-paths"
	} else if _, bad := errors.AsType[*tls.CertificateVerificationError](err); bad {
		fix = "give --url a name that its certificate is valid for"
	} else if os.IsTimeout(err) {
		fix = "check --url, or raise --timeout-secs"
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	return fmt.Errorf("cannot reach the router at %s: %w; %s", c.URL, err, fix)
}

func (c *OperatorClient) refusal(status int, body []byte) error {
	var reply struct {
		Error struct{ Message string }
	}
	_ = json.Unmarshal(body, &reply) // another server's reply leaves the message empty
	message := reply.Error.Message
	switch {
	case status == http.StatusForbidden && strings.Contains(message, "--allow-open-admin"):
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		message = "the router wants its admin key; give it with --admin-api-key or WARMPATH_ADMIN_API_KEY, and start the router with one if it has only tenants' keys"
	case message == "":
		message = fmt.Sprintf("%s answered %d %s; check that --url is a warmpath router", c.URL, status, http.StatusText(status))
	}
	return &RouterRefusal{status, text.Printable(message)}
}

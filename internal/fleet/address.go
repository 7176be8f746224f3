package fleet

import (
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
)

// ParseWorkerURL checks a worker's URL, and returns it without a trailing slash.
func ParseWorkerURL(text string) (*url.URL, error) {
	text = strings.TrimSpace(text)
	scheme, rest, hasScheme := strings.Cut(text, "://")
	// These parts can hold secrets, and the other errors quote the URL.
	if strings.Contains(text, "@") {
		return nil, errors.New(`a worker's URL holds "@"; remove the user name and password, or the rank`)
	}
	if at := strings.IndexAny(text, "?#"); at >= 0 {
		return nil, fmt.Errorf("%q is followed by a query or fragment; remove it", text[:at])
	}
	scheme = strings.ToLower(scheme)
	switch {
	case !hasScheme:
		return nil, fmt.Errorf("%q has no scheme; write http://%s", text, text)
	case strings.Contains(rest, "://"):
		return nil, fmt.Errorf("%q holds several URLs; give each as a value of its own, with spaces between and no commas", text)
	case scheme != "http" && scheme != "https":
		return nil, fmt.Errorf("%q has the scheme %s; workers are reached over http or https", text, scheme)
	}
	address, err := url.Parse(text)
	if err != nil || address.Hostname() == "" {
		return nil, fmt.Errorf("%q is not a URL; write it as http://host:port, or http://[address]:port for IPv6", text)
	}
	if strings.Contains(address.Hostname(), ":") && !strings.HasPrefix(address.Host, "[") {
		return nil, fmt.Errorf("%q has an IPv6 address without brackets; write http://[address]:port", text)
	}
	if port := address.Port(); port != "" {
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
			return nil, fmt.Errorf("%q has the port %s; use one from 1 to 65535", text, port)
		}
	}
	address.Host = strings.ToLower(address.Host)
	address.Path, address.RawPath = strings.TrimRight(address.Path, "/"), strings.TrimRight(address.RawPath, "/")
	if strings.HasSuffix(address.Path, "/v1") {
		return nil, fmt.Errorf("%q ends in /v1, which the router adds itself; write %s", text, strings.TrimSuffix(address.String(), "/v1"))
	}
	return address, nil
}

package config

import (
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/cli/flags"
)

// Each bucket is a series on every route.
const maxBuckets = 256

// logLevels has older sglang_router's names too.
var logLevels = map[string]slog.Level{
	"debug": slog.LevelDebug, "info": slog.LevelInfo,
	"warn": slog.LevelWarn, "warning": slog.LevelWarn,
	"error": slog.LevelError, "critical": slog.LevelError,
}

func checkLogLevel(name string) error {
	if _, ok := logLevels[strings.ToLower(name)]; !ok {
		return fmt.Errorf("%s is not a level; give debug, info, warn or error", flags.Quote(name))
	}
	return nil
}

func checkHeaderName(name string) error {
	if !consistsOf(name, "!#$%&'*+-.^_`|~") {
		return fmt.Errorf("%s is not a header's name; write names such as x-request-id, separated by spaces", flags.Quote(name))
	}
	return nil
}

func checkURLPath(path string) error {
	if !strings.HasPrefix(path, "/") || !consistsOf(path, "/-._~!$&'()*+,;=:@%?") {
		return fmt.Errorf("%s is not a URL's path; write one such as /health", flags.Quote(path))
	}
	return nil
}

// consistsOf reports whether text is not empty and has only ASCII letters,
// digits and the given punctuation.
func consistsOf(text, punctuation string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool {
		alphanumeric := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
		return !alphanumeric && !strings.ContainsRune(punctuation, r)
	})
}

func checkOrigin(origin string) error {
	scheme, host, _ := strings.Cut(strings.TrimSuffix(origin, "/"), "://")
	if origin != "*" && (!consistsOf(scheme, "+-.") || !consistsOf(host, "-._:[]")) {
		return fmt.Errorf("%s is not an origin; write ones such as https://app.example.com, with no path and no wildcard", flags.Quote(origin))
	}
	return nil
}

// cleanOrigins spells origins as browsers do. It returns nil for any origin.
func cleanOrigins(origins []string) []string {
	if slices.Contains(origins, "*") {
		return nil
	}
	var cleaned []string
	for _, origin := range origins {
		origin = strings.ToLower(strings.TrimSuffix(origin, "/"))
		if strings.HasPrefix(origin, "https:") {
			origin = strings.TrimSuffix(origin, ":443")
		} else if strings.HasPrefix(origin, "http:") {
			origin = strings.TrimSuffix(origin, ":80")
		}
		cleaned = append(cleaned, origin)
	}
	return cleaned
}

// checkTraceEndpoint quotes nothing, since a URL can hold a password.
func checkTraceEndpoint(endpoint string) error {
	isURL := strings.Contains(endpoint, "://")
	if !isURL {
		endpoint = "http://" + endpoint
	}
	address, err := url.Parse(endpoint)
	if err != nil || address.Hostname() == "" || address.Scheme != "http" && address.Scheme != "https" ||
		!isURL && (address.Port() == "" || address.Path != "") {
		return errors.New("not a receiver's address; write HOST:PORT for gRPC, or http://HOST:PORT/v1/traces for HTTP")
	}
	return nil
}

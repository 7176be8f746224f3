package config

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/flags"
)

// Each bucket is a series on every route.
const maxBuckets = 256

// logLevels has older sglang_router's names too.
var logLevels = map[string]slog.Level{
	"debug": slog.LevelDebug, "info": slog.LevelInfo,
	"warn": slog.LevelWarn, "warning": slog.LevelWarn,
	"error": slog.LevelError, "critical": slog.LevelError,
}

func logLevel(name string) slog.Level { return logLevels[strings.ToLower(name)] }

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

func cleanBuckets(buckets []float64) ([]float64, error) {
	buckets = slices.Compact(slices.Sorted(slices.Values(buckets)))
	if len(buckets) > maxBuckets {
		return nil, flags.Usagef("--prometheus-duration-buckets has %d values; give at most %d", len(buckets), maxBuckets)
	}
	return buckets, nil
}

// Package config turns the flags, variables and file of "warmpath serve" into
// one validated value. It reads the files that they name, but opens no socket,
// writes nothing and starts nothing.
package config

import (
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/cli/flags"
	"github.com/warmpath/warmpath/router"
)

const (
	variablePrefix = "WARMPATH_"
	fileFlag       = "config"
)

// Config is everything that serving needs.
type Config struct {
	// Router lacks only its Logger and AccessLog.
	Router       router.Options
	API, Metrics Listener
	// ShutdownTimeout bounds the whole of Router.Shutdown.
	ShutdownTimeout time.Duration
	Log             Log
	// Warnings names what was accepted but has no effect or is unsafe, and Notes
	// what is only worth knowing, one line each.
	Warnings, Notes []string

	flags *flags.Set
}

// Log says what is logged, and where.
type Log struct {
	Level slog.Level
	JSON  bool
	// Dir, if set, gets a copy of the log.
	Dir string
	// Access is the access log's path, "-" for standard output, or empty for none.
	Access string
}

// Parse reads a command line, then the variables in environ, then the file that
// either names; the first to set a flag wins. If the command line asks for help,
// Parse prints it to stdout and returns flags.ErrHelp. Any other error matches
// flags.ErrUsage.
func Parse(args, environ []string, stdout io.Writer) (*Config, error) {
	s := newSettings()
	if err := s.flags.Parse(args, stdout); err != nil {
		return nil, err
	}
	// The subcommands that call a router read this one.
	environ = slices.DeleteFunc(slices.Clone(environ), func(entry string) bool { return strings.HasPrefix(entry, variablePrefix+"URL=") })
	unknownVariables, err := s.flags.ReadVariables(variablePrefix, environ)
	if err != nil {
		return nil, err
	}
	if err := s.readFile(); err != nil {
		return nil, err
	}
	c, err := s.resolve()
	if err != nil {
		return nil, err
	}
	c.Warnings = append(unknownVariables, c.Warnings...)
	return c, nil
}

func (s *settings) readFile() error {
	if s.file == "" {
		return nil
	}
	contents, err := s.flags.ReadFile(fileFlag, s.file, "a YAML file")
	if err != nil {
		return err
	}
	return s.flags.ReadYAML(s.file, contents, fileFlag)
}

// resolve applies the rules between flags, and translates what the user wrote
// into what the router takes.
func (s *settings) resolve() (*Config, error) {
	c := &Config{
		Router:          s.router,
		API:             s.api,
		Metrics:         s.metrics,
		ShutdownTimeout: s.router.ShutdownDelay + s.shutdownGrace,
		Log:             s.log,
		Notes:           s.flags.Overridden(),
		flags:           s.flags,
	}
	c.Log.Level = logLevels[strings.ToLower(s.logLevel)]
	for _, step := range []func(*Config) error{
		s.resolveDiscovery, s.resolveWorkers, s.resolveListeners, s.resolveLimits, s.resolveKeys, s.resolveTenants,
		s.resolveTokenizer, s.resolveTLS, s.resolveReplicas, s.resolveSplit,
	} {
		if err := step(c); err != nil {
			return nil, err
		}
	}
	s.resolveAdmission(c)
	s.resolveHolding(c)
	s.resolveZeros(&c.Router)
	c.Router.CORSOrigins = cleanOrigins(c.Router.CORSOrigins)
	if s.enableTrace {
		c.Router.TraceEndpoint = s.traceEndpoint
	}
	if c.Router.Probe.Disabled {
		// The fleet would still time its metadata calls by these, after a warning that they have no effect.
		c.Router.Probe = health.ProbeOptions{Disabled: true}
	}
	c.Warnings = append(c.Warnings, s.flagsWithoutEffect(c)...)
	return c, nil
}

func (s *settings) resolveLimits(c *Config) error {
	origin := s.flags.Origin
	if o := &c.Router; s.flags.Given("max-bytes-in-flight") && o.MaxBytesInFlight < o.MaxBodyBytes {
		if s.flags.Given("max-payload-size") {
			return flags.Usagef("%s %d is less than one body of %s %d; raise the first or lower the second",
				origin("max-bytes-in-flight"), o.MaxBytesInFlight, origin("max-payload-size"), o.MaxBodyBytes)
		}
		o.MaxBodyBytes = o.MaxBytesInFlight
	}
	c.Router.DurationBuckets = slices.Compact(slices.Sorted(slices.Values(c.Router.DurationBuckets)))
	if len(c.Router.DurationBuckets) > maxBuckets {
		return flags.Usagef("%s has %d values; give at most %d", origin("prometheus-duration-buckets"), len(c.Router.DurationBuckets), maxBuckets)
	}
	return nil
}

func (s *settings) resolveAdmission(c *Config) {
	admission := &c.Router.Admission
	admission.MaxOpen = max(0, admission.MaxOpen)
	if admission.QueueSize == 0 || admission.QueueTimeout == 0 {
		admission.QueueSize = -1
	}
	if admission.RequestsPerSecond > 0 {
		c.Notes = append(c.Notes, s.flags.Origin("rate-limit-tokens-per-second")+" bounds the requests that start each second, "+
			"whatever their length; in sglang_router it only let requests past the cap, so remove it if you want no bound on the rate")
	}
}

// resolveZeros keeps a user's 0 from becoming a default. In router.Options zero
// means the default, and a negative value means none. A flag whose option has
// no such spelling refuses 0.
func (s *settings) resolveZeros(o *router.Options) {
	if o.Retry.MaxBackoff == 0 {
		o.Retry.InitialBackoff = 0
	}
	for _, duration := range []*time.Duration{&o.SSEKeepAlive, &o.ShutdownDelay, &o.Retry.InitialBackoff} {
		if *duration == 0 {
			*duration = -1
		}
	}
	if o.Retry.Jitter == 0 {
		o.Retry.Jitter = -1
	}
	if s.disableRetries || o.Retry.MaxAttempts == 0 {
		o.Retry.MaxAttempts = 1
	}
}

// Package config turns the flags of "warmpath serve" into one validated value.
// It reads the files that flags name, but opens no socket and starts nothing.
package config

import (
	"io"
	"log/slog"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/flags"
	"github.com/warmpath/warmpath/router"
)

// Config is everything that serving needs.
type Config struct {
	// Router lacks only its Logger.
	Router       router.Options
	API, Metrics Listener
	// ShutdownTimeout bounds the whole of Router.Shutdown.
	ShutdownTimeout time.Duration
	LogLevel        slog.Level
	// Warnings names what was accepted but has no effect, one line each.
	Warnings []string
}

// Parse reads a command line. If that asks for help, it prints it to stdout and
// returns flags.ErrHelp; any other error matches flags.ErrUsage.
func Parse(args []string, stdout io.Writer) (*Config, error) {
	s := newSettings()
	if err := s.flags.Parse(args, stdout); err != nil {
		return nil, err
	}
	return s.resolve()
}

// resolve applies the rules between flags, and translates what the user wrote
// into what the router takes.
func (s *settings) resolve() (*Config, error) {
	c := &Config{
		Router:          s.router,
		API:             s.api,
		Metrics:         s.metrics,
		ShutdownTimeout: s.router.ShutdownDelay + s.shutdownGrace,
		LogLevel:        logLevel(s.logLevel),
	}
	for _, step := range []func(*Config) error{s.resolveWorkers, s.resolveListeners, s.resolveLimits, s.resolveTokenizer, s.resolveTLS} {
		if err := step(c); err != nil {
			return nil, err
		}
	}
	s.resolveZeros(&c.Router)
	if c.Router.Probe.Disabled {
		// The fleet would still time its metadata calls by these, after a warning that they have no effect.
		c.Router.Probe = health.ProbeOptions{Disabled: true}
	}
	c.Warnings = append(c.Warnings, s.flagsWithoutEffect(c)...)
	return c, nil
}

func (s *settings) resolveLimits(c *Config) error {
	if o := c.Router; s.flags.Given("max-bytes-in-flight") && o.MaxBytesInFlight < o.MaxBodyBytes {
		return flags.Usagef("--max-bytes-in-flight %d is less than one body of --max-payload-size %d; raise the first or lower the second",
			o.MaxBytesInFlight, o.MaxBodyBytes)
	}
	var err error
	c.Router.DurationBuckets, err = cleanBuckets(c.Router.DurationBuckets)
	return err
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

// Package serve is "warmpath serve", which runs the router, with its listeners, logs and signals.
package serve

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/warmpath/warmpath/internal/base/memory"
	"github.com/warmpath/warmpath/internal/cli/command"
	"github.com/warmpath/warmpath/internal/cli/config"
	"github.com/warmpath/warmpath/internal/fleet/discovery"
	"github.com/warmpath/warmpath/router"
)

// Run is the subcommand, as a [command.Func].
func Run(ctx context.Context, args []string, _ io.Reader, stdout, stderr io.Writer) error {
	// Either signal would otherwise end the process: the first even during
	// start-up, and the second when whatever reads a log goes away.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	signal.Ignore(syscall.SIGPIPE)

	cfg, err := config.Parse(args, os.Environ(), stdout)
	if err != nil {
		return err
	}
	api, apiAddress, err := listenOn(cfg.API)
	if err != nil {
		return err
	}
	defer api.Close()
	metrics, metricsAddress, err := listenOn(cfg.Metrics)
	if err != nil {
		return err
	}
	defer metrics.Close()
	logs, err := openLogs(cfg.Log, stdout, stderr)
	if err != nil {
		return err
	}
	defer logs.close()
	// Libraries such as net/http use the standard log, some of them under a lock.
	slog.SetDefault(logs.logger)

	logs.announce(cfg)
	cfg.Router.Logger, cfg.Router.AccessLog = logs.logger, logs.access
	if cfg.Router.Discovery.Kubernetes != nil {
		discovery.CaptureClientLog(logs.logger)
	}
	r, err := router.New(cfg.Router)
	if err != nil {
		return err
	}
	limitGoMemory(memory.ContainerLimit(), logs.logger)
	scheme := "http://"
	if cfg.Router.TLS != nil {
		scheme = "https://"
	}
	logs.logger.Info("listening", "url", scheme+apiAddress, "metrics", "http://"+metricsAddress+"/metrics",
		"policy", cfg.Router.Policy, "workers", listedWorkers(cfg.Router), "version", command.Version())

	served := make(chan error, 1)
	go func() { served <- r.Serve(api, metrics) }()
	for {
		select {
		case err := <-served:
			return err
		case <-hangups:
			reloader{args: args, started: cfg, router: r, logs: logs}.reload()
		case <-ctx.Done():
			drain(r, cfg.ShutdownTimeout, logs.logger)
			return <-served
		}
	}
}

func drain(r *router.Router, timeout time.Duration, logger *slog.Logger) {
	logger.Info("draining; a second signal exits at once", "timeout", timeout)
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	if err := r.Shutdown(ctx); err != nil {
		logger.Warn("the drain ran out of time; --shutdown-grace-period-secs sets how long it gets", "error", err)
	}
}

// listenOn also gives the listener's address, with the port that it really got.
func listenOn(at config.Listener) (net.Listener, string, error) {
	listener, err := net.Listen("tcp", at.Address())
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, "", fmt.Errorf("--%s: %s is in use; stop what listens there, or give another port", at.PortFlag, at.Address())
	case errors.Is(err, os.ErrPermission):
		return nil, "", fmt.Errorf("--%s: this user may not listen on %s; give a port of 1024 or above", at.PortFlag, at.Address())
	case err != nil:
		return nil, "", fmt.Errorf("--%s: %w; give one of this machine's addresses, or 0.0.0.0 for all", at.HostFlag, err)
	}
	at.Port = listener.Addr().(*net.TCPAddr).Port
	return listener, at.Address(), nil
}

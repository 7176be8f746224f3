package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"syscall"

	"github.com/warmpath/warmpath/internal/config"
	"github.com/warmpath/warmpath/router"
)

func runServe(ctx context.Context, args []string, _ io.Reader, stdout, stderr io.Writer) error {
	cfg, err := config.Parse(args, stdout)
	if err != nil {
		return err
	}
	api, apiURL, err := listenOn(cfg.API)
	if err != nil {
		return err
	}
	defer api.Close()
	metrics, metricsURL, err := listenOn(cfg.Metrics)
	if err != nil {
		return err
	}
	defer metrics.Close()

	// Whatever --log-level says: a flag is never ignored in silence.
	for _, warning := range cfg.Warnings {
		slog.New(slog.NewTextHandler(stderr, nil)).Warn(warning)
	}
	logger := slog.New(slog.NewTextHandler(stderr, &slog.HandlerOptions{Level: cfg.LogLevel}))
	cfg.Router.Logger = logger
	r, err := router.New(cfg.Router)
	if err != nil {
		return err
	}
	logger.Info("listening", "url", apiURL, "metrics", metricsURL+"/metrics",
		"policy", cfg.Router.Policy, "workers", len(cfg.Router.WorkerURLs), "version", version())

	served := make(chan error, 1)
	go func() { served <- r.Serve(api, metrics) }()
	select {
	case err := <-served:
		return err
	case <-ctx.Done():
	}

	logger.Info("draining; a second signal exits at once", "timeout", cfg.ShutdownTimeout)
	drain, cancel := context.WithTimeout(context.Background(), cfg.ShutdownTimeout)
	defer cancel()
	if err := r.Shutdown(drain); err != nil {
		logger.Warn("the drain ran out of time; --shutdown-grace-period-secs sets how long it gets", "error", err)
	}
	return <-served
}

// listenOn also gives the listener's URL, with the port that it really got.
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
	return listener, "http://" + at.Address(), nil
}

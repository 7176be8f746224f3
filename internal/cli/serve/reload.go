package serve

import (
	"io"
	"os"
	"strings"

	"github.com/warmpath/warmpath/internal/cli/config"
	"github.com/warmpath/warmpath/router"
)

// A reloader answers SIGHUP.
type reloader struct {
	args []string
	// started is the first configuration. Its settings that cannot be reloaded are still in force.
	started *config.Config
	router  *router.Router
	logs    *serveLogs
}

func (r reloader) reload() {
	// This comes first, so that logs rotate even if the configuration is invalid.
	if err := r.logs.reopen(); err != nil {
		r.logs.logger.Error("cannot reopen a log; still writing to the old file", "error", err)
	}
	next, err := config.Parse(r.args, os.Environ(), io.Discard)
	if err == nil {
		// The changes that this leaves out are named below, by their flags.
		err = r.router.Reload(r.started.Router.Reloaded(next.Router))
	}
	if err != nil {
		r.logs.logger.Error("reload failed; keeping the old settings", "error", err)
		return
	}
	r.logs.level.Set(next.Log.Level)
	r.logs.announce(next)
	if names := r.started.NeedsRestart(next); len(names) > 0 {
		r.logs.always.Warn("some changes have no effect until a restart", "settings", strings.Join(names, " "))
	}
	r.logs.logger.Info("reloaded", "policy", next.Router.Policy, "workers", listedWorkers(next.Router))
}

func listedWorkers(o router.Options) int {
	return len(o.WorkerURLs) + len(o.Disaggregation.Prefill) + len(o.Disaggregation.DecodeURLs)
}

package pool

import (
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/observe/record"
)

func (p *Pool) act(notice dispatch.Notice) {
	switch n := notice.(type) {
	case dispatch.LeaseBegan, dispatch.LeaseHasToken, dispatch.LeaseEnded, dispatch.Flushed:
		if p.options.Journal != nil {
			p.options.Journal(notice)
		}
	case dispatch.Decided:
		ticketOf(n.Request).decided.Send()
	case dispatch.Interrupted:
		ticketOf(n.Lease.Request).Interrupt(n.Cause)
	case dispatch.Unreachable:
		ownerOf(n.Server).Watcher.ReportUnreachable(n.Cause)
	case dispatch.Outdated:
		ownerOf(n.Server).Watcher.Recheck()
	case dispatch.Drained:
		ServerOf(n.Worker).OnDrained()
	case dispatch.BreakerChanged:
		p.options.Logger.Warn("circuit breaker changed state", "worker", n.Worker, "from", n.From.String(), "to", n.To.String())
		p.options.OnBreaker(record.BreakerChange(n))
	default:
		p.log(notice)
	}
}

func (p *Pool) log(notice dispatch.Notice) {
	logger := p.options.Logger
	switch n := notice.(type) {
	case dispatch.SilenceChanged:
		if n.Reason == "" {
			logger.Info("worker answers again", "worker", n.Server.URL)
		} else {
			logger.Warn("worker is silent", "worker", n.Server.URL, "reason", n.Reason)
		}
	case dispatch.RefusingChanged:
		if n.Reason == "" {
			logger.Info("worker has stopped refusing", "worker", n.Worker.URL)
		} else {
			logger.Warn("worker refuses requests, so it gets fewer", "worker", n.Worker.URL, "reason", n.Reason)
		}
	case dispatch.EventsChanged:
		switch {
		case n.Reason == "":
			logger.Info("following a worker's cache events", "worker", n.Worker.URL)
		case n.WereInUse:
			logger.Warn("a worker's cache events are no longer in use, so its cache is estimated", "worker", n.Worker.URL, "reason", n.Reason)
		default:
			logger.Info("a worker's cache events are not in use, so its cache is estimated", "worker", n.Worker.URL, "reason", n.Reason)
		}
	case dispatch.CapacityLearned:
		logger.Info("a worker's replies show another cache size than was assumed", "worker", n.Worker.URL, "capacity_tokens", n.Tokens)
	case dispatch.HitsUnreported:
		logger.Warn("a worker does not tell the cached tokens of some requests, which then neither count in the hit rate nor correct the index; "+
			"start every worker with "+ownerOf(n.Server).Engine.Names().CacheReportFlag, "worker", n.Server.URL)
	}
}

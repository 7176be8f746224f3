package discovery

import (
	"errors"
	"log/slog"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// A watchErrorLog logs each cause of the informers' failures once, however often
// they retry, and logs when a whole round has gone well again.
type watchErrorLog struct {
	logger    *slog.Logger
	namespace string

	mu sync.Mutex
	// lastWarning is empty while all is well.
	lastWarning     string
	failedThisRound bool
}

func (l *watchErrorLog) add(err error) {
	// The API server has forgotten where a watch was. The informer lists again.
	if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failedThisRound = true
	l.warn(err)
}

func (l *watchErrorLog) endRound(listed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.failedThisRound:
	case !listed:
		l.warn(errors.New("the API server does not answer"))
	case l.lastWarning != "":
		l.lastWarning = ""
		l.logger.Info("pods are being watched again")
	}
	l.failedThisRound = false
}

func (l *watchErrorLog) warn(err error) {
	fix := "check that the router can reach the API server"
	switch {
	case apierrors.IsForbidden(err) && l.namespace == "":
		fix = "bind the router's service account to a ClusterRole with list and watch on pods, or give --service-discovery-namespace and use a Role"
	case apierrors.IsForbidden(err):
		fix = "bind the router's service account to a Role with list and watch on pods in the namespace " + l.namespace
	case apierrors.IsUnauthorized(err):
		fix = "renew the token or certificate of the router's kubeconfig or service account"
	}
	if message := "cannot watch pods, so the last list of workers stays; " + fix; message != l.lastWarning {
		l.lastWarning = message
		l.logger.Warn(message, "error", err)
	}
}

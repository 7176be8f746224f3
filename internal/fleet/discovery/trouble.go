package discovery

import (
	"errors"
	"log/slog"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// A troubleLog says once what keeps the informers from their pods, however
// often they retry, and says when a whole round has gone well again.
type troubleLog struct {
	logger    *slog.Logger
	namespace string

	mu sync.Mutex
	// said is the last message. Empty means that all is well.
	said        string
	inThisRound bool
}

func (t *troubleLog) note(err error) {
	// The API server has forgotten where a watch was. The informer lists again.
	if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.inThisRound = true
	t.say(err)
}

func (t *troubleLog) endRound(listed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.inThisRound:
	case !listed:
		t.say(errors.New("the API server does not answer"))
	case t.said != "":
		t.said = ""
		t.logger.Info("pods are being watched again")
	}
	t.inThisRound = false
}

func (t *troubleLog) say(err error) {
	fix := "check that the router can reach the API server"
	switch {
	case apierrors.IsForbidden(err) && t.namespace == "":
		fix = "bind the router's service account to a ClusterRole with list and watch on pods, or give --service-discovery-namespace and use a Role"
	case apierrors.IsForbidden(err):
		fix = "bind the router's service account to a Role with list and watch on pods in the namespace " + t.namespace
	case apierrors.IsUnauthorized(err):
		fix = "renew the token or certificate of the router's kubeconfig or service account"
	}
	if message := "cannot watch pods, so the last list of workers stays; " + fix; message != t.said {
		t.said = message
		t.logger.Warn(message, "error", err)
	}
}

package routertest

import (
	"net/http"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/warmpath/warmpath/internal/lab/workertest"
	"github.com/warmpath/warmpath/router"
)

// NewWithTransport is router.New with another network to the workers. Only package router's own tests have that, and set it.
var NewWithTransport func(router.Options, http.RoundTripper) (*router.Router, error)

// networks maps each *testing.T that is on fake time to its *workertest.Network.
var networks sync.Map

// OnFakeTime runs a test in a synctest bubble. The workers, routers and clients that this package
// starts for it meet in memory. It must open no socket of its own, or the clock stands still.
func OnFakeTime(t *testing.T, test func(*testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		networks.Store(t, new(workertest.Network))
		defer networks.Delete(t)
		test(t)
	})
}

// networkOf is nil for a test on real time.
func networkOf(t *testing.T) *workertest.Network {
	found, _ := networks.Load(t)
	network, _ := found.(*workertest.Network)
	return network
}

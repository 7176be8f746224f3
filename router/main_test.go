package router_test

import (
	"testing"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
	"github.com/warmpath/warmpath/router"
)

func TestMain(m *testing.M) {
	rt.LogIsBusy = (*router.Router).LogIsBusy
	rt.NewWithTransport = router.NewWithTransport
	rt.Main(m)
}

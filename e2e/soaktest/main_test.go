// Package soaktest_test keeps a router under load while its workers, clients and logs fail. The script e2e/soak gives it a long run.
package soaktest_test

import (
	"testing"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func TestMain(m *testing.M) { rt.Main(m) }

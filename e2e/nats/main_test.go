// Package nats_test tests routers that share their state through a real nats-server.
package nats_test

import (
	"testing"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func TestMain(m *testing.M) { rt.Main(m) }

// Package openaiclient_test tests the router and the simulated worker with OpenAI's own Go client.
package openaiclient_test

import (
	"testing"

	rt "github.com/warmpath/warmpath/internal/lab/routertest"
)

func TestMain(m *testing.M) { rt.Main(m) }

package bench_test

import (
	"testing"

	"github.com/warmpath/warmpath/internal/cli"
	"github.com/warmpath/warmpath/internal/cli/clitest"
)

func TestMain(m *testing.M) { clitest.Main(m, cli.Main) }

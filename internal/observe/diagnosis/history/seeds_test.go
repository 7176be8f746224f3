package history

import (
	"flag"
	"fmt"
	"os"
	"testing"
)

var (
	seeds = flag.Int("seeds", 3, "run all tests with this many seeds")
	// seed is that of the present run.
	seed uint64
)

func TestMain(m *testing.M) {
	flag.Parse()
	code := 0
	for seed = range uint64(*seeds) {
		if m.Run() != 0 {
			fmt.Println("that was seed", seed)
			code = 1
		}
	}
	os.Exit(code)
}

package fleet

import (
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/fleet/encoding"
	"github.com/warmpath/warmpath/internal/pool"
)

// startingCatalog has a model whose tokenizer never finishes loading.
func startingCatalog(earlier *Catalog) *Catalog {
	stuck := encoding.NewLoader(encoding.Options{}, pool.New(pool.Options{}), nil, nil)
	stuck.Vote(&pool.Server{Server: new(dispatch.Server)}, engine.State{Info: &engine.Info{TokenizerPath: "/on/a/slow/disk"}})
	c := &Catalog{Models: []Model{{Encoding: stuck}}, joined: []int{0}}
	c.inheritStartup(earlier)
	return c
}

func TestADiskThatHangsHoldsReadinessOnceAndBriefly(t *testing.T) {
	began := time.Now()
	c := startingCatalog(new(Catalog))
	if !c.AwaitsTokenizer(began.Add(encoding.StartupTimeout - time.Second)) {
		t.Error("the tokenizer is not waited for")
	}
	if c.AwaitsTokenizer(time.Now().Add(encoding.StartupTimeout)) {
		t.Error("the wait has no end")
	}
	if startingCatalog(c).AwaitsTokenizer(time.Now()) {
		t.Error("a later tokenizer is waited for")
	}
}

func TestStartUpEndsEvenIfNobodyHasAskedForReadiness(t *testing.T) {
	first := startingCatalog(nil)
	first.startup.deadline = time.Now()
	if startingCatalog(first).AwaitsTokenizer(time.Now()) {
		t.Error("a later tokenizer is waited for")
	}
}

package fleet

import (
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/engine"
)

// startingCatalog has a model whose tokenizer never finishes loading.
func startingCatalog(earlier *Catalog) *Catalog {
	stuck := newLoader(TokenizerOptions{}, nil, nil)
	stuck.vote("a", &engine.Info{TokenizerPath: "/on/a/slow/disk", Version: "1.0.1"})
	c := &Catalog{Models: []Model{{loader: stuck}}, joined: []int{0}}
	c.inheritStartup(earlier)
	return c
}

func TestADiskThatHangsHoldsReadinessOnceAndBriefly(t *testing.T) {
	began := time.Now()
	c := startingCatalog(new(Catalog))
	if !c.AwaitsTokenizer(began.Add(startupPatience - time.Second)) {
		t.Error("the tokenizer is not waited for")
	}
	if c.AwaitsTokenizer(time.Now().Add(startupPatience)) {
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

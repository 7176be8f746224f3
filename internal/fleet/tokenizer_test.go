package fleet

import (
	"testing"

	"github.com/warmpath/warmpath/internal/sglang"
)

func TestMostWorkersDecideTheRendering(t *testing.T) {
	loader := newLoader(TokenizerOptions{}, nil, nil)
	for _, step := range []struct{ why, worker, tokenizer, version, want string }{
		{"a worker without metadata has no say", "a", "", "", ""},
		{"the first to name one wins", "d", "m", "0.5.18", "0.5.18"},
		{"a tie changes nothing", "b", "m", "1.0.1", "0.5.18"},
		{"a majority does", "c", "m", "1.0.1", "1.0.1"},
		{"a worker's new vote replaces its old", "c", "m", "0.5.18", "0.5.18"},
	} {
		loader.vote(step.worker, &sglang.Info{TokenizerPath: step.tokenizer, Version: step.version})
		if loader.wanted.version != step.want {
			t.Fatalf("%s: the version is %q, want %q", step.why, loader.wanted.version, step.want)
		}
	}
}

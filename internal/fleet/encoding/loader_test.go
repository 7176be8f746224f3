package encoding

import (
	"log/slog"
	"strconv"
	"testing"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/engine/sglang"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/prompt"
)

func TestMostWorkersDecideTheRendering(t *testing.T) {
	loader := NewLoader(Options{}, pool.New(pool.Options{}), prompt.NewReader(), nil)
	for _, step := range []struct{ why, worker, tokenizer, version, want string }{
		{"a worker without metadata has no say", "a", "", "", ""},
		{"the first to name one wins", "d", "m", "0.5.18", "0.5.16"},
		{"a tie changes nothing", "b", "m", "1.0.1", "0.5.16"},
		{"a majority does", "c", "m", "1.0.1", "1.0.0"},
		{"a worker's new vote replaces its old", "c", "m", "0.5.18", "0.5.16"},
	} {
		vote(loader, step.worker, &engine.Info{TokenizerPath: step.tokenizer, Traits: sglang.TraitsOfVersion(step.version)})
		if loader.wanted.Traits != sglang.TraitsOfVersion(step.want) {
			t.Fatalf("%s: the traits are %+v, want those of %q", step.why, loader.wanted.Traits, step.want)
		}
	}
}

func TestSpellingDoesNotSplitTheVote(t *testing.T) {
	for name, alike := range map[string][2]engine.Info{
		"releases that render alike": {{Version: "0.5.16"}, {Version: "v0.5.19rc1"}},
		"the order of kwargs":        {{TemplateKwargs: `{"a":1,"b":2}`}, {TemplateKwargs: `{"b": 2, "a": 1}`}},
		"empty kwargs":               {{TemplateKwargs: `{}`}, {}},
		"the default revision":       {{Revision: "main"}, {}},
		"a trailing slash":           {{TokenizerPath: "/"}, {}},
	} {
		loader := NewLoader(Options{}, pool.New(pool.Options{}), prompt.NewReader(), slog.New(slog.DiscardHandler))
		vote(loader, "first", &engine.Info{TokenizerPath: "other"})
		for i, info := range alike {
			info.TokenizerPath = "/m" + info.TokenizerPath
			vote(loader, strconv.Itoa(i), &info)
		}
		if loader.wanted.Tokenizer != "/m" {
			t.Errorf("%s: two workers lost to one: %+v", name, loader.voters)
		}
	}
}

func vote(loader *Loader, url string, info *engine.Info) {
	server := &pool.Server{Engine: sglang.Engine{}, Endpoint: func() engine.Endpoint { return engine.Endpoint{URL: url, Via: "1.1 test"} }}
	server.Server = dispatch.NewServer(url, server, health.ProbeOptions{})
	loader.Vote(server, engine.State{Info: info, Up: true})
}

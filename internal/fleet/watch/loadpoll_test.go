package watch

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/warmpath/warmpath/health"
	"github.com/warmpath/warmpath/internal/dispatch"
	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/engine/sglang"
	"github.com/warmpath/warmpath/internal/pool"
	"github.com/warmpath/warmpath/internal/relay"
)

func TestPollsShareAConnectionUntilItIsOld(t *testing.T) {
	const polls = 10
	callers := make(chan string, 1)
	worker := httptest.NewServer(http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		callers <- request.RemoteAddr
		fmt.Fprint(writer, `{"loads":[{"num_total_tokens":0}]}`)
	}))
	defer worker.Close()
	w := New(Options{Server: &pool.Server{
		Server: dispatch.NewServer(worker.URL, nil, health.ProbeOptions{}), Engine: sglang.Engine{},
		Endpoint: func() engine.Endpoint { return engine.Endpoint{URL: worker.URL} },
	}})
	w.state.Info = new(engine.Info)
	defer w.polls.load.close()

	poller, connections := loadPoller{pool: pool.New(pool.Options{})}, make(map[string]bool)
	for want := 1; want <= 2; want++ {
		for range polls {
			poller.pollOne(t.Context(), w)
			connections[<-callers] = true
		}
		if len(connections) != want {
			t.Errorf("the polls took %d connections, want %d", len(connections), want)
		}
		w.polls.load.opened = time.Now().Add(-relay.MaxConnAge)
	}
}

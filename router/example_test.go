package router_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/warmpath/warmpath/router"
)

func Example() {
	// This stands in for an SGLang worker.
	worker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"text":" Paris."}`)
	}))
	defer worker.Close()

	r, err := router.New(router.Options{
		WorkerURLs:    []string{worker.URL},
		ShutdownDelay: -1, // no load balancer needs time to notice
		Logger:        slog.New(slog.DiscardHandler),
	})
	if err != nil {
		log.Panic(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Panic(err)
	}
	served := make(chan error)
	go func() { served <- r.Serve(listener, nil) }()

	reply, err := http.Post("http://"+listener.Addr().String()+"/generate", "application/json", strings.NewReader(`{"text":"The capital of France is"}`))
	if err != nil {
		log.Panic(err)
	}
	defer reply.Body.Close()
	answer, _ := io.ReadAll(reply.Body)
	fmt.Println(reply.Status, string(answer))

	fmt.Println(r.Shutdown(context.Background()), <-served)
	// Output:
	// 200 OK {"text":" Paris."}
	// <nil> <nil>
}

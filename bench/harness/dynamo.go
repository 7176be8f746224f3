package harness

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/base/wait"
	"github.com/warmpath/warmpath/internal/lab/replay"
)

const dynamoVenv = ".cache/peers/dynamo"

// Dynamo is its own frontend and routers, on Linux. launch_dynamo.py says what it must be told of the workers.
var Dynamo = &Router{
	Name: "dynamo", Command: []string{dynamoVenv + "/bin/python", "bench/harness/launch_dynamo.py"}, Arguments: dynamoFlags, ready: dynamoReady,
	install: fromPyPI(dynamoVenv, dynamoVenv+"/installed", "--no-deps", "--requirement", "bench/harness/dynamo-requirements.txt"),
}

func dynamoFlags(e Endpoints) ([]string, error) {
	parent, err := filepath.Abs(WorkDir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(parent+"/dynamo", 0o750); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(parent+"/dynamo", "")
	return append([]string{"--port", e.Port, "--work-dir", dir, "--worker-urls"}, e.WorkerURLs...), err
}

func dynamoReady(ctx context.Context, url string, workers int) bool {
	var health struct {
		Instances []struct{ Component, Endpoint string }
	}
	_ = replay.Driver{URL: url}.GetJSON(ctx, "/health", &health) // no reply reads as no workers
	for _, instance := range health.Instances {
		if instance.Component == "backend" && instance.Endpoint == "generate" {
			workers--
		}
	}
	if workers > 0 {
		return false
	}
	// The route is not found until the model is loaded, and then refuses an empty request.
	err := Post(ctx, http.DefaultClient, url+replay.ChatPath, []byte("{}"), Discard)
	// Nothing shows when the router has subscribed to the workers' events.
	return err != nil && strings.HasPrefix(err.Error(), "400") && wait.Sleep(ctx, time.Second) == nil
}

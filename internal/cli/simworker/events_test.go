package simworker

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/cachefeed/zmq"
	"github.com/warmpath/warmpath/internal/cli/clitest"
)

func TestSimWorkersEachPublishOnTheirOwnPorts(t *testing.T) {
	for config, want := range map[string]string{
		`{"publisher":"zmq"}`: "127.0.0.1:5559 ",
		`{"publisher":"zmq","replay_endpoint":"tcp://*:5558"}`:           "127.0.0.1:5561 127.0.0.1:5562",
		`{"publisher":"zmq","replay_endpoint":"tcp://[::1]:6000"}`:       "127.0.0.1:5559 [::1]:6002",
		`{"publisher":"zmq","endpoint":"tcp://localhost:0","bind":true}`: "localhost:0 ",
		`{"publisher":"zmq","replay_endpoint":null,"bind":null,"hwm":0}`: "127.0.0.1:5559 ",
	} {
		c, err := parseFlags([]string{"--workers", "3", "--kv-events-config", config}, io.Discard)
		if err != nil {
			t.Fatal(err)
		}
		if third := c.events.optionsFor(2); third.Address+" "+third.ReplayAddress != want {
			t.Errorf("with %s the third worker has %+v, want %s", config, third, want)
		}
	}
}

func TestSimWorkerReplaysInTheEncodingAskedFor(t *testing.T) {
	clitest.ExpectNoTraces(t)
	output := clitest.RunUntilPrinted(t, "Ctrl-C", func(ctx context.Context, stdout io.Writer) error {
		const config = `{"publisher":"zmq","endpoint":"tcp://*:0","replay_endpoint":"tcp://*:0","topic":"kv"}`
		return Run(ctx, strings.Fields("--port 0 --workers 2 --kv-events-encoding arrays --kv-events-config "+config), nil, stdout, io.Discard)
	})
	ports := regexp.MustCompile(`replay on (\d+)`).FindAllStringSubmatch(output, -1)
	if len(ports) != 2 {
		t.Fatalf("output = %q", output)
	}
	conn, err := zmq.DialDealer(t.Context(), "127.0.0.1:"+ports[1][1], time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if err := conn.Send(nil, make([]byte, 8)); err != nil {
		t.Fatal(err)
	}
	if frames, err := conn.Receive(); err != nil || string(frames[1]) != "kv" || !strings.Contains(string(frames[3]), "\x91\xb0AllBlocksCleared") {
		t.Errorf("the first batch is %q (%v)", frames, err)
	}
}

func TestSimWorkerNamesWhatIsWrongWithEvents(t *testing.T) {
	for config, want := range map[string]string{
		`zmq`:                                    "write it like",
		`{"publisher":"zmq"} x`:                  "follows",
		`{"publisher":"kafka"}`:                  `write "zmq"`,
		`{"publsher":"zmq"}`:                     "publsher",
		`{}`:                                     "no effect",
		`{"publisher":"zmq","max_queue_size":5}`: "no effect",
		`{"publisher":"zmq","format":"dynamo"}`:  "not simulated",
		`{"publisher":"zmq","buffer_steps":0}`:   "at least 1",
		`{"publisher":"zmq","endpoint":"tcp://127.0.0.1:1"}`:   `"bind":true`,
		`{"publisher":"zmq","endpoint":"ipc://events"}`:        "not a TCP endpoint",
		`{"publisher":"zmq","endpoint":"tcp://*:65535"}`:       "would pass port",
		`{"publisher":"zmq","replay_endpoint":"tcp://*:5557"}`: "both have port",
	} {
		c, err := parseFlags([]string{"--workers", "2", "--kv-events-config", config}, io.Discard)
		if said := fmt.Sprint(err, c.notes); !strings.Contains(said, want) {
			t.Errorf("with %s: %s, want a mention of %s", config, said, want)
		}
	}
}

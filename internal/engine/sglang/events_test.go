package sglang

import (
	"fmt"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/engine"
)

func TestEventSource(t *testing.T) {
	config := func(text string) string { return fmt.Sprintf(`"kv_events_config":%q`, text) }
	const announced = `"kv_events":{"publisher":"zmq","endpoint_host":"elsewhere","endpoint_port_base":7000,"topic":"kv","dp_size":2,"block_size":512}`
	for _, test := range []struct{ name, members, want string }{
		{"no flag", `"kv_events":null,"kv_events_config":null`, engine.ErrNoEvents.Error()},
		{"the null publisher", config(`{"endpoint":"tcp://*:1"}`), engine.ErrNoEvents.Error()},
		{"a flag that is not JSON", config(`{"publisher`), engine.ErrNoEvents.Error()},
		{"before discovery, with defaults", config(` {"publisher": "zmq"}`), `"[::1]:5558" "" ""`},
		{"before discovery, in full", config(`{"publisher":"zmq","endpoint":"tcp://[::]:70","replay_endpoint":"tcp://*:80","topic":"t"}`), `"[::1]:71" "[::1]:81" "t"`},
		{"the announced host is not used", announced, `"[::1]:7001" "" "kv" 512`},
		{"replay that only the flag names", announced + "," + config(`{"endpoint":"tcp://0.0.0.0:7000","replay_endpoint":"tcp://*:80"}`), `"[::1]:7001" "[::1]:81" "kv"`},
		{"replay over ipc", announced + "," + config(`{"replay_endpoint":"ipc://a:80"}`), `"[::1]:7001" "" "kv"`},
		{"an address that is bound", announced + "," + config(`{"endpoint":"tcp://elsewhere:7000","bind":true}`), `"[::1]:7001" "" "kv"`},
		{"an address that is dialled", announced + "," + config(`{"endpoint":"tcp://elsewhere:7000"}`), "connects out"},
		{"told not to bind", announced + "," + config(`{"bind":false}`), "connects out"},
		{"ipc", `"kv_events":null,` + config(`{"publisher":"zmq","endpoint":"ipc:///events"}`), "not on a TCP port"},
		{"the last rank has no port", config(`{"publisher":"zmq","endpoint":"tcp://*:65535"}`), "not on a TCP port"},
		{"another publisher", config(`{"publisher":"kafka"}`), `"kafka"`},
		{"a long topic", config(`{"publisher":"zmq","topic":"` + strings.Repeat("t", 2000) + `"}`), "topic"},
	} {
		source, err := Engine{}.EventSource("https://[::1]:8443/prefix", &engine.Info{ServerInfo: "{" + test.members + "}", Ranks: 2})
		events, replay := source.Addresses(1)
		got := fmt.Sprintf("%q %q %q %d", events, replay, source.Topic, source.PageTokens)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, test.want) {
			t.Errorf("%s: got %s, want %s", test.name, got, test.want)
		}
	}
}

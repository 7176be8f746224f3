package doctor_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/warmpath/warmpath/internal/cachefeed"
	"github.com/warmpath/warmpath/internal/cachefeed/zmq/zmqtest"
	"github.com/warmpath/warmpath/internal/doctor"
	"github.com/warmpath/warmpath/internal/lab/workertest"
)

func publisherOn(t *testing.T, port int) (*cachefeed.Publisher, error) {
	publisher, err := cachefeed.Listen(cachefeed.PublisherOptions{Address: "127.0.0.1:" + strconv.Itoa(port), ReplayAddress: "127.0.0.1:0"})
	if err == nil {
		t.Cleanup(publisher.Close)
	}
	return publisher, err
}

func newPublisher(t *testing.T) *cachefeed.Publisher {
	publisher, err := publisherOn(t, 0)
	if err != nil {
		t.Fatal(err)
	}
	return publisher
}

func announcing(port, replayPort int) object {
	config := fmt.Sprintf(`{"publisher":"zmq","endpoint":"tcp://*:%d","replay_endpoint":"tcp://*:%d"}`, port, replayPort)
	return object{"kv_events_config": config}
}

// publishing scripts a worker whose ranks store each text, changed, with an event for every token.
func publishing(change func(string) string, ranks ...*cachefeed.Publisher) func(*workertest.Call) {
	return func(c *workertest.Call) {
		var request struct{ Text string }
		if json.Unmarshal([]byte(c.Body), &request) == nil && request.Text != "" {
			var events []cachefeed.Event
			for i, id := range []byte(change(request.Text)) {
				events = append(events, cachefeed.Event{Kind: cachefeed.Stored, Hashes: []int64{int64(i)}, Tokens: []uint32{uint32(id)}, PageTokens: 1})
			}
			ranks[c.Rank].Publish(events...)
		}
		encoding()(c)
	}
}

// closedPort refuses connections, and stays taken.
func closedPort(t *testing.T) int {
	_, port, _ := net.SplitHostPort(strings.TrimPrefix(workertest.Start(t, workertest.Options{Down: true}).URL, "http://"))
	number, _ := strconv.Atoi(port)
	return number
}

func TestEvents(t *testing.T) {
	// Each row is given a worker that is sound, and its publisher.
	type planting func(*testing.T, *workertest.Worker, *cachefeed.Publisher)
	informs := func(w *workertest.Worker, info object) {
		w.Change(func(o *workertest.Options) {
			o.Info = maps.Clone(o.Info)
			maps.Copy(o.Info, info)
		})
	}
	says := func(info object) planting {
		return func(_ *testing.T, w *workertest.Worker, _ *cachefeed.Publisher) { informs(w, info) }
	}
	for _, test := range []struct {
		name        string
		plant       planting
		status      doctor.Status
		detail, fix string
	}{
		{"sound", says(nil), doctor.Passed, "a new prompt shows", ""},
		{"none is advice", says(object{"kv_events_config": nil}), doctor.Skipped, "--kv-events-config", ""},
		{"a prefill worker is only connected to", says(object{"disaggregation_mode": "prefill"}), doctor.Passed, "no prompt was tried", ""},
		{"a decode worker needs none", says(object{"disaggregation_mode": "decode"}), doctor.Skipped, "decode", ""},
		{"ipc", says(object{"kv_events_config": `{"publisher":"zmq","endpoint":"ipc://events"}`}), doctor.Failed, "TCP", "tcp://*:5557"},
		{"no replay is advice", func(_ *testing.T, w *workertest.Worker, p *cachefeed.Publisher) {
			informs(w, announcing(p.Port(), 0))
		}, doctor.Passed, "replay_endpoint", ""},
		{"without /tokenize any store will do", func(_ *testing.T, w *workertest.Worker, p *cachefeed.Publisher) {
			w.Script(refusing(http.StatusNotFound, publishing(strings.ToUpper, p), "/tokenize"))
		}, doctor.Passed, "a new prompt shows", ""},
		{"each prompt's events come with the next", func(_ *testing.T, w *workertest.Worker, p *cachefeed.Publisher) {
			var last atomic.Value
			w.Script(publishing(func(text string) string {
				earlier, _ := last.Swap(text).(string)
				return earlier
			}, p))
		}, doctor.Passed, "a new prompt shows", ""},
		{"a closed port", func(t *testing.T, w *workertest.Worker, _ *cachefeed.Publisher) {
			informs(w, announcing(closedPort(t), 0))
		}, doctor.Failed, "out of reach", "--kv-events-config"},
		{"a closed replay port", func(t *testing.T, w *workertest.Worker, p *cachefeed.Publisher) {
			informs(w, announcing(p.Port(), closedPort(t)))
		}, doctor.Failed, "cannot be asked for", "replay_endpoint"},
		{"silent", func(_ *testing.T, w *workertest.Worker, _ *cachefeed.Publisher) {
			w.Script(encoding())
		}, doctor.Failed, "sent nothing", "--kv-events-config"},
		{"another worker's", func(_ *testing.T, w *workertest.Worker, p *cachefeed.Publisher) {
			w.Script(publishing(strings.ToUpper, p))
		}, doctor.Failed, "do not show", "own ports"},
		{"unreadable", func(t *testing.T, w *workertest.Worker, _ *cachefeed.Publisher) {
			peer := zmqtest.Start(t, zmqtest.Options{})
			peer.Send([]byte("not MessagePack"))
			informs(w, announcing(peer.Port(), peer.ReplayPort()))
		}, doctor.Failed, "cannot be read", "--disable-cache-events"},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			r, publisher := newRig(t), newPublisher(t)
			w := r.add(workertest.Options{Info: announcing(publisher.Port(), publisher.ReplayPort())})
			w.Script(publishing(strings.Clone, publisher))
			test.plant(t, w, publisher)
			report, failures := r.run().Workers[0], want{}
			if test.fix != "" {
				failures["events"] = test.fix
			}
			requireFailures(t, report, failures)
			requireResult(t, report, "events", test.status, test.detail)
		})
	}
}

func TestEachRanksEventsAreAwaited(t *testing.T) {
	var first, second *cachefeed.Publisher
	for tries := 0; second == nil; tries++ {
		var err error
		first = newPublisher(t)
		second, err = publisherOn(t, first.Port()+1)
		if err != nil && tries == 100 {
			t.Fatal(err)
		}
	}
	r := newRig(t)
	r.add(workertest.Options{Ranks: 2, Info: announcing(first.Port(), 0)}).Script(publishing(strings.Clone, first, second))
	requireResult(t, r.run().Workers[0], "events", doctor.Passed, "each of 2 ranks")
}

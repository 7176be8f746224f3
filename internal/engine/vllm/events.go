package vllm

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/engine/wire"
)

const maxTopicBytes = 1024

// EventSource implements engine.Control. An endpoint with a host may be one that the worker
// dials, or one that it has bound for "tcp://*:0". Only trying to subscribe can tell.
func (Engine) EventSource(workerURL string, info *engine.Info) (engine.EventSource, error) {
	address, err := url.Parse(workerURL)
	if err != nil {
		return engine.EventSource{}, err
	}
	publishers := make(map[int]wire.Field)
	wire.Field(info.Publishers).Members(func(rank string, publisher wire.Field) {
		if publisher.Get("enable_kv_cache_events") == "true" && publisher.Get("publisher").Text() == "zmq" {
			publishers[wire.Field(rank).Count()] = publisher
		}
	})
	if len(publishers) == 0 {
		return engine.EventSource{}, engine.ErrNoEvents
	}
	source := engine.EventSource{Host: address.Hostname(), Ranks: len(publishers), Dialect: engine.VLLMEvents, PageTokens: info.EventPageTokens}
	for at, rank := range slices.Sorted(maps.Keys(publishers)) {
		port, replayPort := tcpPort(publishers[rank].Get("endpoint")), tcpPort(publishers[rank].Get("replay_endpoint"))
		if at == 0 {
			source.Port, source.ReplayPort, source.Topic = port, replayPort, publishers[rank].Get("topic").Text()
		}
		switch {
		case port == 0:
			return engine.EventSource{}, errors.New("the worker's cache events are not on a TCP port")
		case port != source.Port+at:
			return engine.EventSource{}, errors.New("the ports of the ranks' cache events are not consecutive")
		case replayPort != source.ReplayPort+at:
			source.ReplayPort = 0
		}
	}
	if len(source.Topic) > maxTopicBytes {
		return engine.EventSource{}, fmt.Errorf("the topic of the worker's cache events is over %d bytes long", maxTopicBytes)
	}
	return source, nil
}

// tcpPort is zero for any endpoint but tcp://host:port.
func tcpPort(endpoint wire.Field) int {
	text := endpoint.Text()
	port := wire.Field(text[strings.LastIndexByte(text, ':')+1:]).Count()
	if !strings.HasPrefix(text, "tcp://") || port > math.MaxUint16 {
		return 0
	}
	return port
}

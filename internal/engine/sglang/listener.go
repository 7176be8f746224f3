package sglang

import (
	"math"

	"github.com/warmpath/warmpath/internal/engine"
	"github.com/warmpath/warmpath/internal/engine/wire"
)

// Under SGLANG_RUST_SERVER each rank has a port. That serves no other rank, though it reports the whole server's dp_size.

// Listener implements engine.Listeners.
func (Engine) Listener(info *engine.Info) (listener engine.Listener) {
	rank, deployment := ownRank(info)
	deployment.Get("node_listeners").Elements(func(entry wire.Field) {
		port := entry.Get("http_port").Count()
		if port > 0 && port <= math.MaxUint16 && len(listener.Ports) < maxRanks {
			listener.Ports = append(listener.Ports, port)
			if entry.Get("dp_rank").Count() == rank {
				listener.Port = port
			}
		}
	})
	// The ranks of DP attention know one another. Replicas each list only themselves.
	endpoints, known := deployment.Get("rust_server_endpoints"), 0
	endpoints.Elements(func(wire.Field) { known++ })
	if known > 1 {
		listener.Circle, listener.Spread = string(endpoints)+info.Seed, deployment.Get("nnodes").Count() > 1
	}
	return listener
}

// ownRank gives no deployment for a worker that serves all its ranks.
func ownRank(info *engine.Info) (rank int, deployment wire.Field) {
	server := wire.Field(info.ServerInfo)
	if server.Get("frontend").Text() != "rust" {
		return 0, ""
	}
	deployment = server.Get("deployment_info")
	return deployment.Get("dp_rank").Count(), deployment
}

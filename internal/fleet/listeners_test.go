package fleet_test

import (
	"fmt"
	"net/url"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warmpath/warmpath/internal/fleet"
	"github.com/warmpath/warmpath/internal/lab/workertest"
)

// newListeners starts the two ports of a server with SGLang's Rust front end, which sees its ports shifted by this much.
func (s *site) newListeners(shift int, dpAttention bool) []*workertest.Worker {
	workers := []*workertest.Worker{s.newTrainee(), s.newTrainee()}
	var listeners, endpoints []any
	for rank, worker := range workers {
		address, _ := url.Parse(worker.URL)
		port, _ := strconv.Atoi(address.Port())
		listeners = append(listeners, map[string]int{"dp_rank": rank, "port_offset": rank, "http_port": port + shift})
		endpoints = append(endpoints, map[string]any{"dp_rank": rank, "endpoint": worker.URL})
	}
	for rank, worker := range workers {
		deployment := map[string]any{"dp_rank": rank, "nnodes": 1, "node_listeners": listeners, "rust_server_endpoints": endpoints[rank : rank+1]}
		if dpAttention {
			deployment["rust_server_endpoints"] = endpoints
		}
		worker.Change(func(o *workertest.Options) {
			o.Info = map[string]any{
				"frontend": "rust", "dp_size": 2, "random_seed": 1, "deployment_info": deployment,
				"kv_events_config": `{"publisher":"zmq","endpoint":"tcp://*:5557","replay_endpoint":"tcp://*:5657"}`, "kv_events": map[string]any{"dp_size": 2},
			}
		})
	}
	return workers
}

func TestAServerWithAPortForEachRank(t *testing.T) {
	for _, toRanks := range []bool{false, true} {
		onFakeTime(t, func(s *site) {
			workers := s.newListeners(0, false)
			f := s.run(fleet.Options{RouteToRanks: toRanks, IgnoreEvents: true}, workers[0])
			s.equal("statuses", f.statuses(), "[healthy healthy]")
			s.equal("a rank's capacity", f.view(workers[1]).CapacityTokens, 1<<20)
			second, _ := f.Member(workers[1].URL)
			source, _ := second.Engine.EventSource(second.URL, second.Info)
			s.equal("the second rank's events", fmt.Sprint(source.Port, source.ReplayPort, source.Ranks), "5558 5658 1")

			s.equal("Update's error", f.Update(workers[0].URL, fleet.Changes{Cordoned: new(true)}), nil)
			s.equal("statuses after a cordon", f.statuses(), "[cordoned cordoned]")
			f.remove(workers[1])
			synctest.Sleep(time.Second)
			s.equal("statuses after a removal", f.statuses(), "[]")
		})
	}
}

func TestPortsThatAreMappedAreNotGuessed(t *testing.T) {
	onFakeTime(t, func(s *site) {
		s.equal("statuses", s.run(fleet.Options{IgnoreEvents: true}, s.newListeners(100, false)[0]).statuses(), "[healthy]")
	})
}

func TestRanksThatPassCommandsOnGetEachOnce(t *testing.T) {
	for dpAttention, want := range map[bool]string{false: "1 1 true false", true: "1 0 true true"} {
		onFakeTime(t, func(s *site) {
			workers := s.newListeners(0, dpAttention)
			f := s.train(new(sync.Map), fleet.Options{IgnoreEvents: true}, workers[0])
			f.command("continue_generation")
			f.command("pause_generation", f.trainer.Members()[0])
			got := fmt.Sprint(workers[0].Asked("/continue_generation"), workers[1].Asked("/continue_generation"), f.view(workers[0]).Paused, f.view(workers[1]).Paused)
			s.equal("commands that each got, and who is paused with the first", got, want)
		})
	}
}

func TestARankThatHasNotAnsweredCanBeRemoved(t *testing.T) {
	onFakeTime(t, func(s *site) {
		workers := s.newListeners(0, false)
		workers[1].Kill()
		f := s.run(fleet.Options{IgnoreEvents: true}, workers[0])
		f.remove(workers[1])
		synctest.Sleep(time.Second)
		s.equal("statuses", f.statuses(), "[]")
	})
}

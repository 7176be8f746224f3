//go:build linux

package main

import (
	"fmt"
	"strings"
)

// A contender is a router with its settings.
type contender struct {
	name   string
	router *router
	// flags holds the settings for each workload, or under "" for any.
	flags map[string]string
}

var (
	ours         = &contender{name: "warmpath", router: warmpath}
	roundRobin   = &contender{name: "round robin", router: warmpath, flags: map[string]string{"": "--policy round_robin"}}
	baseline     = &contender{name: "sglang_router", router: sglangRouter}
	kvAware      = &contender{name: "vllm-router kv_aware", router: vllmRouter, flags: map[string]string{"": "--policy kv_aware"}}
	peerDefaults = []*contender{baseline, {name: "smg", router: smg}, {name: "vllm-router", router: vllmRouter}}
)

// tunedPeers has the best settings found with --try, for each workload.
var tunedPeers = []*contender{
	{name: "sglang_router tuned", router: sglangRouter, flags: map[string]string{
		conversation: treeSettings(poolCharacters, 16, 0.5),
		agents:       treeSettings(poolCharacters, 12, 0.7),
		rag:          treeSettings(poolCharacters, 12, 0.7),
	}},
	{name: "smg tuned", router: smg, flags: map[string]string{
		conversation: "--policy power_of_two --power-of-two-load-metric least_requests",
		agents:       "--policy cache_aware " + treeSettings(workers*poolCharacters, 4, 0.3),
		rag:          "--policy prefix_hash --prefix-token-count 2600",
	}},
	{name: "vllm-router tuned", router: vllmRouter, flags: map[string]string{"": treeSettings(poolCharacters, 14, 0.7)}},
}

// poolCharacters is about as much text as one worker's cache holds.
const poolCharacters = 1_500_000

func treeSettings(characters, requests int, share float64) string {
	return fmt.Sprintf("--max-tree-size %d --eviction-interval-secs 1 --balance-abs-threshold %d --balance-rel-threshold 1.1 --cache-threshold %g",
		characters, requests, share)
}

func (c *contender) settings(workload string) []string {
	return strings.Fields(c.flags[""] + " " + c.flags[workload])
}

func parseTry(text string) (*contender, error) {
	name, settings, _ := strings.Cut(strings.TrimSpace(text), " ")
	var names []string
	for _, r := range routers {
		if r.name == name {
			return &contender{name: strings.TrimSpace(text), router: r, flags: map[string]string{"": settings}}, nil
		}
		names = append(names, r.name)
	}
	return nil, fmt.Errorf("unknown router %q; start with one of %s", name, strings.Join(names, ", "))
}

package contest

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/warmpath/warmpath/bench/harness"
)

// A contender is a router with its settings.
type contender struct {
	name   string
	router *harness.Router
	// flags holds the settings for each workload, or under "" for any.
	flags map[string]string
}

var (
	routers = []*harness.Router{harness.Warmpath, harness.SGLangRouter, harness.SMG, harness.VLLMRouter}

	ours         = &contender{name: "warmpath", router: harness.Warmpath}
	roundRobin   = &contender{"round robin", harness.Warmpath, map[string]string{"": "--policy round_robin"}}
	baseline     = &contender{name: "sglang_router", router: harness.SGLangRouter}
	kvAware      = &contender{"vllm-router kv_aware", harness.VLLMRouter, map[string]string{"": "--policy kv_aware"}}
	peerDefaults = []*contender{baseline, {name: "smg", router: harness.SMG}, {name: "vllm-router", router: harness.VLLMRouter}}
	peers        = slices.Concat(tunedPeers, peerDefaults, []*contender{kvAware})
)

// tunedPeers has the best settings found with --try, for each workload.
var tunedPeers = []*contender{
	{"sglang_router tuned", harness.SGLangRouter, map[string]string{
		conversation: treeSettings(poolCharacters, 16, 0.5),
		agents:       treeSettings(poolCharacters, 12, 0.7),
		rag:          treeSettings(poolCharacters, 12, 0.7),
	}},
	{"smg tuned", harness.SMG, map[string]string{
		conversation: "--policy power_of_two --power-of-two-load-metric least_requests",
		agents:       "--policy cache_aware " + treeSettings(workers*poolCharacters, 4, 0.3),
		rag:          "--policy prefix_hash --prefix-token-count 2600",
	}},
	{"vllm-router tuned", harness.VLLMRouter, map[string]string{"": treeSettings(poolCharacters, 14, 0.7)}},
}

// poolCharacters is about as much text as one worker's cache holds.
const poolCharacters = 1_500_000

func treeSettings(characters, requests int, share float64) string {
	return fmt.Sprintf("--max-tree-size %d --eviction-interval-secs 1 --balance-abs-threshold %d --balance-rel-threshold 1.1 --cache-threshold %g",
		characters, requests, share)
}

// timers has the peers' default timers that bear on routing, in seconds. They
// are divided by the workers' speed, so that they keep their meaning.
var timers = map[*harness.Router][]struct {
	flag    string
	seconds float64
}{
	harness.SGLangRouter: {{"--eviction-interval-secs", 60}},
	harness.SMG:          {{"--eviction-interval-secs", 60}, {"--load-monitor-interval", 10}, {"--worker-warmup-secs", 60}},
	harness.VLLMRouter:   {{"--eviction-interval-secs", 120}},
}

func (c *contender) settings(workload string) []string {
	return strings.Fields(c.flags[""] + " " + c.flags[workload])
}

// arguments are the settings, and any timer that they leave out.
func (c *contender) arguments(workload string, speed float64, tokenizerDir string) (args []string) {
	// It would ask the Hugging Face hub for one, though over HTTP it routes on characters.
	if c.router == harness.SGLangRouter {
		args = []string{"--tokenizer-path", tokenizerDir}
	}
	settings := c.settings(workload)
	for _, timer := range timers[c.router] {
		if !slices.Contains(settings, timer.flag) {
			args = append(args, timer.flag, fmt.Sprint(max(1, math.Round(timer.seconds/speed))))
		}
	}
	return append(args, settings...)
}

// parseContender reads a router's name and its flags.
func parseContender(text string) (*contender, error) {
	text = strings.TrimSpace(text)
	name, settings, _ := strings.Cut(text, " ")
	var names []string
	for _, r := range routers {
		if r.Name == name {
			return &contender{text, r, map[string]string{"": settings}}, nil
		}
		names = append(names, r.Name)
	}
	return nil, fmt.Errorf("unknown router %q; start with one of %s", name, strings.Join(names, ", "))
}

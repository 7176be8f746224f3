package replay

import (
	"fmt"
	"math"
	"strings"
	"time"
)

const (
	maxInputTokens  = 16_000
	maxOutputTokens = 4000
)

// WorkloadNames lists the names of Workloads.
func WorkloadNames() (names []string) {
	for _, workload := range Workloads() {
		names = append(names, workload.Name)
	}
	return names
}

// Lookup returns the generated workload with that name, in any letter case.
func Lookup(name string) (Workload, error) {
	for _, workload := range Workloads() {
		if strings.EqualFold(workload.Name, name) {
			return workload, nil
		}
	}
	return Workload{}, fmt.Errorf("unknown workload %q; use one of %s", name, strings.Join(WorkloadNames(), ", "))
}

// ShortPromptLimits are the limits of most workloads.
func ShortPromptLimits() Limits {
	return Limits{FirstToken: 2 * time.Second, PerToken: 50 * time.Millisecond}
}

// LongPromptLimits are for traffic whose prompts alone can take seconds to
// prefill, such as the Mooncake conversation trace.
func LongPromptLimits() Limits {
	return Limits{FirstToken: 5 * time.Second, PerToken: 50 * time.Millisecond}
}

// RAG is single questions about a library of documents, some far more popular
// than others, under one system prompt.
func RAG() Workload {
	return Workload{
		Name:    "rag",
		Summary: "questions about a library of documents, some far more popular than others",
		Prefixes: []Prefix{
			{Count: 1, Tokens: Fixed(2000)},
			{Count: 2000, GrowsWithFleet: true, Zipf: 1, Tokens: Uniform(2000, 8000)},
		},
		Opening:  Fixed(200),
		Output:   LogNormal(250, 0.7, maxOutputTokens),
		Limits:   ShortPromptLimits(),
		Requests: 12_000,
	}
}

// Agents is long multi-turn sessions whose turns each add a tool's result.
func Agents() Workload {
	return Workload{
		Name:         "agents",
		Summary:      "sessions of 4 to 30 turns that each add a tool's result",
		Prefixes:     []Prefix{{Count: 4, Tokens: Fixed(3000)}},
		Opening:      LogNormal(2000, 0.6, maxInputTokens),
		FollowUp:     LogNormal(1200, 1, maxInputTokens),
		Output:       LogNormal(250, 0.8, maxOutputTokens),
		Turns:        Uniform(4, 30),
		PauseSeconds: LogNormal(5, 1, math.Inf(1)),
		Limits:       LongPromptLimits(),
		Requests:     12_000,
	}
}

func mixed() Workload {
	w := RAG()
	w.Name, w.Summary, w.MixedSpeeds = "mixed", "rag, with every second worker at half speed", true
	return w
}

func slowChats(name, summary string, system Prefix) Workload {
	return Workload{
		Name:         name,
		Summary:      summary,
		Prefixes:     []Prefix{system},
		Opening:      LogNormal(600, 0.5, maxInputTokens),
		FollowUp:     LogNormal(600, 0.5, maxInputTokens),
		Output:       LogNormal(150, 0.6, maxOutputTokens),
		Turns:        Fixed(6),
		PauseSeconds: Uniform(30, 60),
		Limits:       ShortPromptLimits(),
		Requests:     32_000,
	}
}

func codingAgents(name, summary string, pauseSeconds Distribution) Workload {
	return Workload{
		Name:         name,
		Summary:      summary,
		Prefixes:     []Prefix{{Count: 1, Tokens: Fixed(8000)}},
		Opening:      LogNormal(6000, 0.6, 30_000),
		FollowUp:     LogNormal(1500, 1, maxInputTokens),
		Output:       LogNormal(300, 0.8, maxOutputTokens),
		Turns:        Uniform(10, 50),
		PauseSeconds: pauseSeconds,
		Limits:       LongPromptLimits(),
		Requests:     18_000,
	}
}

// Workloads lists the generated workloads.
func Workloads() []Workload {
	return []Workload{
		{
			Name:       "groups",
			Summary:    "equally popular 6,000-token prefixes that nearly fill the fleet's cache",
			Prefixes:   []Prefix{{Count: 150, GrowsWithFleet: true, Tokens: Fixed(6000)}},
			Opening:    Fixed(1200),
			Output:     Uniform(800, 1200),
			Limits:     ShortPromptLimits(),
			Requests:   8000,
			PoolTokens: 154_000,
		},
		Agents(),
		RAG(),
		mixed(),
		{
			Name:     "unique",
			Summary:  "prompts that share nothing",
			Opening:  LogNormal(2000, 0.9, 30_000),
			Output:   LogNormal(500, 1.3, 8000),
			Limits:   ShortPromptLimits(),
			Requests: 16_000,
		},
		{
			Name:     "hot",
			Summary:  "short questions under three 16,000-token prefixes, one of them in most requests",
			Prefixes: []Prefix{{Count: 3, Zipf: 2, Tokens: Fixed(16_000)}},
			Opening:  LogNormal(100, 0.5, maxInputTokens),
			Output:   LogNormal(100, 0.7, maxOutputTokens),
			Limits:   ShortPromptLimits(),
			Requests: 12_000,
		},
		{
			Name:         "chat",
			Summary:      "chats of 1 to 9 short turns",
			Prefixes:     []Prefix{{Count: 1, Tokens: Fixed(300)}},
			Opening:      LogNormal(400, 1.2, maxInputTokens),
			FollowUp:     LogNormal(150, 1.2, maxInputTokens),
			Output:       LogNormal(350, 0.8, maxOutputTokens),
			Turns:        Uniform(1, 9),
			PauseSeconds: LogNormal(15, 0.8, math.Inf(1)),
			Limits:       ShortPromptLimits(),
			Requests:     32_000,
		},
		{
			Name:     "reason",
			Summary:  "short prompts with answers of about 4,000 tokens",
			Prefixes: []Prefix{{Count: 1, Tokens: Fixed(500)}},
			Opening:  LogNormal(500, 0.9, maxInputTokens),
			Output:   LogNormal(4000, 0.9, 32_000),
			Limits:   ShortPromptLimits(),
			Requests: 8000,
		},
		slowChats("sys1k", "six-turn chats under one 1,500-token system prompt", Prefix{Count: 1, Tokens: Fixed(1500)}),
		slowChats("sys8k", "six-turn chats under one 8,000-token system prompt", Prefix{Count: 1, Tokens: Fixed(8000)}),
		slowChats("tenants", "six-turn chats under many 4,000-token system prompts",
			Prefix{Count: 24, GrowsWithFleet: true, Zipf: 1, Tokens: Fixed(4000)}),
		{
			Name:         "docqa",
			Summary:      "ten quick questions about each new document of 8,000 to 24,000 tokens",
			Prefixes:     []Prefix{{Tokens: Uniform(8000, 24_000)}},
			Opening:      Fixed(100),
			FollowUp:     Fixed(100),
			Output:       LogNormal(100, 0.6, maxOutputTokens),
			Turns:        Fixed(10),
			PauseSeconds: Uniform(0, 1),
			Standalone:   true,
			Limits:       LongPromptLimits(),
			Requests:     12_000,
		},
		{
			Name:     "fewshot",
			Summary:  "five-token answers under 2,500-token blocks of examples",
			Prefixes: []Prefix{{Count: 57, GrowsWithFleet: true, Tokens: Fixed(2500)}},
			Opening:  Fixed(150),
			Output:   Fixed(5),
			Limits:   ShortPromptLimits(),
			Requests: 32_000,
		},
		codingAgents("swe", "coding agents of 10 to 50 turns, whose tools take about 3 s", LogNormal(3, 1, math.Inf(1))),
		codingAgents("slowtools", "swe, with tools that take about 15 s", LogNormal(15, 1.2, math.Inf(1))),
		{
			Name:         "rollout",
			Summary:      "rollouts for reinforcement learning: many tries of 5 to 35 turns at each task",
			Prefixes:     []Prefix{{Count: 1, Tokens: Fixed(2000)}, {Count: 64, GrowsWithFleet: true, Tokens: Fixed(3000)}},
			Opening:      Fixed(50),
			FollowUp:     LogNormal(1000, 1, maxInputTokens),
			Output:       LogNormal(500, 0.8, maxOutputTokens),
			Turns:        Uniform(5, 35),
			PauseSeconds: LogNormal(2, 1, math.Inf(1)),
			Limits:       LongPromptLimits(),
			Requests:     10_240,
		},
		{
			Name:     "batch",
			Summary:  "a bulk job of short questions about documents of 4,000 to 12,000 tokens, in no order",
			Prefixes: []Prefix{{Count: 1000, GrowsWithFleet: true, Tokens: Uniform(4000, 12_000)}},
			Opening:  Fixed(150),
			Output:   LogNormal(60, 0.6, maxOutputTokens),
			Limits:   LongPromptLimits(),
			Requests: 8000,
		},
	}
}

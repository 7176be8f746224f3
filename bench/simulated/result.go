package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
)

const resultVersion = 1

type result struct {
	Version   int          `json:"version"`
	Simulated bool         `json:"simulated"`
	Goodputs  []goodputRow `json:"goodputs"`
	Loads     []loadRow    `json:"loads"`
}

// goodputRow is in requests a second. What was not measured is zero.
type goodputRow struct {
	Workload string `json:"workload"`
	Set      string `json:"set"`
	Workers  int    `json:"workers"`
	Seed     uint64 `json:"seed"`

	Streamed    float64 `json:"streamed"`
	NotStreamed float64 `json:"not_streamed"`

	BestRival        float64 `json:"best_rival"`
	BestRivalName    string  `json:"best_rival_name"`
	TunedThreshold   float64 `json:"tuned_threshold,omitempty"`
	TunedSettings    string  `json:"tuned_settings,omitempty"`
	DefaultThreshold float64 `json:"default_threshold,omitempty"`
	RoundRobin       float64 `json:"round_robin,omitempty"`
}

// loadRow is a streamed run at a percentage of our goodput.
type loadRow struct {
	Workload string `json:"workload"`
	Set      string `json:"set"`
	Workers  int    `json:"workers"`
	Seed     uint64 `json:"seed"`
	Percent  int    `json:"load_percent"`

	HitRate              float64            `json:"hit_rate"`
	PooledHitRate        float64            `json:"pooled_hit_rate"`
	P99FirstTokenSeconds map[string]float64 `json:"p99_first_token_seconds"` // by policy
}

func (r *result) write(path string) error {
	encoded, err := json.MarshalIndent(r, "", " ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, append(encoded, '\n'), 0o644)
}

func readResult(path string) (*result, error) {
	encoded, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var r result
	if err := json.Unmarshal(encoded, &r); err != nil {
		return nil, fmt.Errorf("%s is not a stored result: %w", path, err)
	}
	if r.Version != resultVersion || len(r.Goodputs) == 0 {
		return nil, fmt.Errorf("%s is not a result of version %d from this command; measure again", path, resultVersion)
	}
	return &r, nil
}

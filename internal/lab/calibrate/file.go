package calibrate

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/warmpath/warmpath/internal/base/text"
	"github.com/warmpath/warmpath/internal/lab/enginemodel"
)

const (
	fileFormat   = "warmpath-engine-model"
	fileVersion  = 1
	maxFileBytes = 1 << 20
	maxCount     = 1 << 30
	// A minute for a step or a token keeps simulated clocks from overflowing.
	maxNanos = 60e9
	// The same for a cost that is paid for each token of context.
	maxContextNanos = 1e6
)

// modelFile uses pointers so that a missing cost is not read as free.
type modelFile struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
	// ServedModel is for people.
	ServedModel string `json:"served_model,omitempty"`

	PoolTokens  *int `json:"pool_tokens"`
	ChunkTokens *int `json:"chunk_tokens"`
	MaxRunning  *int `json:"max_running_requests"`
	MaxQueued   *int `json:"max_queued_requests"`

	PrefillToken   *float64 `json:"prefill_token_ns"`
	PrefillContext *float64 `json:"prefill_context_ns"`
	DecodeStep     *float64 `json:"decode_step_ns"`
	DecodeRequest  *float64 `json:"decode_request_ns"`
	DecodeContext  *float64 `json:"decode_context_ns"`
}

// WriteModel writes the file that ReadModel reads.
func WriteModel(out io.Writer, m enginemodel.Model, servedModel string) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(modelFile{
		fileFormat, fileVersion, servedModel,
		&m.PoolTokens, &m.ChunkTokens, &m.MaxRunning, &m.MaxQueued,
		&m.PrefillTokenNanos, &m.PrefillContextNanos, &m.DecodeStepNanos, &m.DecodeRequestNanos, &m.DecodeContextNanos,
	})
}

// ReadModel reads an engine model's file. Its errors name the file.
func ReadModel(path string) (enginemodel.Model, error) {
	file, err := os.Open(path)
	if err != nil {
		return enginemodel.Model{}, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(text.NewReader(file), maxFileBytes))
	if err != nil {
		return enginemodel.Model{}, err
	}
	model, err := parseModel(data)
	if err != nil {
		return enginemodel.Model{}, fmt.Errorf("%s: %w", path, err)
	}
	return model, nil
}

func parseModel(data []byte) (enginemodel.Model, error) {
	const fix = "give a file that warmpath bench calibrate wrote"
	var f modelFile
	err := json.Unmarshal(data, &f)
	mismatch, wrongType := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case err != nil && !wrongType:
		return enginemodel.Model{}, fmt.Errorf("not JSON (%w); %s", err, fix)
	case f.Format != fileFormat || f.Version < 1:
		return enginemodel.Model{}, errors.New("not an engine model; " + fix)
	case f.Version > fileVersion:
		return enginemodel.Model{}, fmt.Errorf("the model has version %d, and this warmpath reads version %d; use a newer warmpath", f.Version, fileVersion)
	case wrongType:
		return enginemodel.Model{}, fmt.Errorf("%s cannot be a JSON %s; %s", mismatch.Field, mismatch.Value, fix)
	}

	var m enginemodel.Model
	for _, err := range []error{
		take(&m.PoolTokens, f.PoolTokens, "pool_tokens", 1, maxCount),
		take(&m.ChunkTokens, f.ChunkTokens, "chunk_tokens", 1, maxCount),
		take(&m.MaxRunning, f.MaxRunning, "max_running_requests", 1, maxCount),
		take(&m.MaxQueued, f.MaxQueued, "max_queued_requests", 1, maxCount),
		take(&m.PrefillTokenNanos, f.PrefillToken, "prefill_token_ns", 0, maxNanos),
		take(&m.PrefillContextNanos, f.PrefillContext, "prefill_context_ns", 0, maxContextNanos),
		take(&m.DecodeStepNanos, f.DecodeStep, "decode_step_ns", 0, maxNanos),
		take(&m.DecodeRequestNanos, f.DecodeRequest, "decode_request_ns", 0, maxNanos),
		take(&m.DecodeContextNanos, f.DecodeContext, "decode_context_ns", 0, maxContextNanos),
	} {
		if err != nil {
			return enginemodel.Model{}, err
		}
	}
	return m, nil
}

func take[T int | float64](into, value *T, name string, lowest, highest T) error {
	if value == nil || *value < lowest || *value > highest {
		return fmt.Errorf("%s is missing or out of range; give a number from %v to %.0f", name, lowest, float64(highest))
	}
	*into = *value
	return nil
}

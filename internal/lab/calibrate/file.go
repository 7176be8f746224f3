package calibrate

import (
	"cmp"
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

type modelFile struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
	// ServedModel is for people.
	ServedModel string `json:"served_model,omitempty"`
	enginemodel.Model
}

// WriteModel writes the file that ReadModel reads.
func WriteModel(out io.Writer, m enginemodel.Model, servedModel string) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(modelFile{fileFormat, fileVersion, servedModel, m})
}

// ReadModel returns the built-in model of that name, or else reads a file. Its errors name the file.
// What a file does not mention, such as retraction, its engine does not do.
func ReadModel(path string) (enginemodel.Model, error) {
	if model, builtIn := enginemodel.Named(path); builtIn {
		return model, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return enginemodel.Model{}, fmt.Errorf("%w; give %s, %s or a file", err, enginemodel.DefaultName, enginemodel.FastName)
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
	// A missing cost stays out of range, and is not read as free.
	f := modelFile{PrefillTokenNanos: -1, PrefillContextNanos: -1, DecodeStepNanos: -1, DecodeRequestNanos: -1, DecodeContextNanos: -1}
	err := json.Unmarshal(data, &f)
	mismatch, wrongType := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case err != nil && !wrongType:
		return enginemodel.Model{}, fmt.Errorf("not JSON (%w); %s", err, fix)
	case f.Format == fileFormat && wrongType && mismatch.Field == "version":
		return enginemodel.Model{}, errors.New("version must be a whole number, with no point or quotes; " + fix)
	case f.Format != fileFormat || f.Version < 1:
		return enginemodel.Model{}, errors.New("not an engine model; " + fix)
	case f.Version > fileVersion:
		return enginemodel.Model{}, fmt.Errorf("the model has version %d, and this warmpath reads version %d; use a newer warmpath", f.Version, fileVersion)
	case wrongType:
		return enginemodel.Model{}, fmt.Errorf("%s cannot be a JSON %s; %s", mismatch.Field, mismatch.Value, fix)
	}

	return f.Model, cmp.Or(
		checkRange("pool_tokens", f.PoolTokens, 1, maxCount),
		checkRange("chunk_tokens", f.ChunkTokens, 1, maxCount),
		checkRange("max_running_requests", f.MaxRunning, 1, maxCount),
		checkRange("max_queued_requests", f.MaxQueued, 1, maxCount),
		checkRange("prefill_floor_ns", f.PrefillFloorNanos, 0, maxNanos),
		checkRange("prefill_token_ns", f.PrefillTokenNanos, 0, maxNanos),
		checkRange("prefill_context_ns", f.PrefillContextNanos, 0, maxContextNanos),
		checkRange("decode_step_ns", f.DecodeStepNanos, 0, maxNanos),
		checkRange("decode_request_ns", f.DecodeRequestNanos, 0, maxNanos),
		checkRange("decode_context_ns", f.DecodeContextNanos, 0, maxContextNanos))
}

func checkRange[T int | float64](name string, value, lowest, highest T) error {
	if value < lowest || value > highest {
		return fmt.Errorf("%s is missing or out of range; give a number from %v to %.0f", name, lowest, float64(highest))
	}
	return nil
}

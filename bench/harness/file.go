package harness

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/warmpath/warmpath/internal/base/text"
	"github.com/warmpath/warmpath/internal/lab/report"
)

// Version is that of the stored results.
const Version = 1

// A Header opens stored results. A suite embeds it.
type Header struct {
	Version   int  `json:"version"`
	Simulated bool `json:"simulated"`
}

// The headers of new results.
var (
	Simulated = Header{Version, true}
	Measured  = Header{Version, false}
)

// A Codec is a suite whose results have a format of their own.
type Codec interface {
	ReadFile(path string) error
	WriteJSON(io.Writer) error
}

// A File is where one suite's results are stored.
type File struct {
	path  string
	suite Suite
	saved bool
}

// Path is where the results are.
func (f *File) Path() string { return f.path }

// Load replaces the suite's results with the file's.
func (f *File) Load() error {
	if codec, ok := f.suite.(Codec); ok {
		return codec.ReadFile(f.path)
	}
	data, err := os.ReadFile(f.path)
	if err != nil {
		return err
	}
	data = text.Decode(data)
	var header Header
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields() // they would be another suite's
	if json.Unmarshal(data, &header) != nil || header.Version != Version || decoder.Decode(f.suite) != nil {
		return fmt.Errorf("%s does not hold this suite's results, version %d; measure again", f.path, Version)
	}
	return nil
}

// Save replaces the file in one step, so that an interruption leaves it whole.
func (f *File) Save() error {
	var data bytes.Buffer
	if err := f.encode(&data); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(f.path), 0o755); err != nil {
		return err
	}
	err := report.ReplaceFile(f.path, data.Bytes())
	f.saved = f.saved || err == nil
	return err
}

func (f *File) encode(out io.Writer) error {
	if codec, ok := f.suite.(Codec); ok {
		return codec.WriteJSON(out)
	}
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", " ")
	return encoder.Encode(f.suite)
}

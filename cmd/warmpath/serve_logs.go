package main

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"github.com/warmpath/warmpath/internal/config"
)

const logFileName = "warmpath.log"

// serveLogs is where a router's logs go.
type serveLogs struct {
	logger *slog.Logger
	level  slog.LevelVar
	// always ignores --log-level, so that a setting is never ignored in silence.
	always *slog.Logger
	// access is nil without an access log.
	access io.Writer
	files  []*logFile
}

func openLogs(options config.Log, stdout, stderr io.Writer) (*serveLogs, error) {
	logs := &serveLogs{}
	logs.level.Set(options.Level)
	outputs := []io.Writer{stderr}
	if options.Dir != "" {
		if err := os.MkdirAll(options.Dir, 0o750); err != nil {
			return nil, fmt.Errorf("--log-dir: %w; give a folder that this user may write to", err)
		}
		file, err := logs.open(filepath.Join(options.Dir, logFileName))
		if err != nil {
			return nil, fmt.Errorf("--log-dir: %w; give a folder that this user may write to", err)
		}
		outputs = append(outputs, file)
	}
	switch options.Access {
	case "":
	case "-":
		logs.access = stdout
	default:
		file, err := logs.open(options.Access)
		if err != nil {
			logs.close()
			return nil, fmt.Errorf("--access-log: %w; give a file that this user may write to, or - for standard output", err)
		}
		logs.access = file
	}
	logs.logger = newLogger(outputs, options.JSON, &logs.level)
	logs.always = newLogger(outputs, options.JSON, slog.LevelInfo)
	return logs, nil
}

// newLogger gives each output a handler, so that one that fails does not silence the other.
func newLogger(outputs []io.Writer, asJSON bool, level slog.Leveler) *slog.Logger {
	options := &slog.HandlerOptions{Level: level, ReplaceAttr: spellDuration}
	handlers := make([]slog.Handler, len(outputs))
	for i, output := range outputs {
		if asJSON {
			handlers[i] = slog.NewJSONHandler(output, options)
		} else {
			handlers[i] = slog.NewTextHandler(output, options)
		}
	}
	return slog.New(slog.NewMultiHandler(handlers...))
}

// spellDuration writes "3m2s" where JSON would get bare nanoseconds.
func spellDuration(_ []string, attr slog.Attr) slog.Attr {
	if attr.Value.Kind() == slog.KindDuration {
		return slog.String(attr.Key, attr.Value.Duration().String())
	}
	return attr
}

func (l *serveLogs) open(path string) (*logFile, error) {
	file := &logFile{path: path}
	if err := file.reopen(); err != nil {
		return nil, err
	}
	l.files = append(l.files, file)
	return file, nil
}

// announce logs what the configuration has to say.
func (l *serveLogs) announce(cfg *config.Config) {
	for _, warning := range cfg.Warnings {
		l.always.Warn(warning)
	}
	for _, note := range cfg.Notes {
		l.logger.Info(note)
	}
}

func (l *serveLogs) reopen() error {
	var errs []error
	for _, file := range l.files {
		errs = append(errs, file.reopen())
	}
	return errors.Join(errs...)
}

func (l *serveLogs) close() {
	for _, file := range l.files {
		file.replace(nil)
	}
}

// logFile appends to a path whose file may be moved away for rotation.
type logFile struct {
	path string

	mu   sync.Mutex
	file *os.File
}

func (f *logFile) Write(line []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.file.Write(line)
}

// reopen keeps the old file if it cannot open a new one.
func (f *logFile) reopen() error {
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	if err == nil {
		f.replace(file)
	}
	return err
}

func (f *logFile) replace(file *os.File) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file != nil {
		f.file.Close()
	}
	f.file = file
}

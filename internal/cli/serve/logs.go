package serve

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/warmpath/warmpath/internal/cli/config"
	"github.com/warmpath/warmpath/internal/observe/telemetry"
)

const logFileName = "warmpath.log"

// serveLogs is where a router's logs go.
type serveLogs struct {
	queue  *telemetry.Log
	logger *slog.Logger
	level  slog.LevelVar
	// always ignores --log-level, so that a setting is never ignored in silence.
	always *slog.Logger
	// access is nil without an access log.
	access io.Writer
	files  []*logFile
	// slow names the files that were still opening at start-up.
	slow []error
}

func openLogs(options config.Log, stdout, stderr io.Writer) (*serveLogs, error) {
	logs := &serveLogs{}
	logs.level.Set(options.Level)
	handlers := map[string]slog.Handler{"stderr": newHandler(stderr, options.JSON)}
	if options.Dir != "" {
		folderErr := os.MkdirAll(options.Dir, 0o750)
		file, err := logs.open(filepath.Join(options.Dir, logFileName))
		if err := cmp.Or(folderErr, err); err != nil {
			return nil, fmt.Errorf("--log-dir: %w; give a folder that this user may write to", err)
		}
		handlers["file"] = newHandler(file, options.JSON)
	}
	switch options.Access {
	case "":
	case "-":
		logs.access = stdout
	default:
		file, err := logs.open(options.Access)
		if err != nil {
			logs.closeFiles()
			return nil, fmt.Errorf("--access-log: %w; give a file that this user may write to, or - for standard output", err)
		}
		logs.access = file
	}
	logs.queue = telemetry.NewLog(handlers)
	logs.queue.Start()
	logs.logger, logs.always = logs.queue.Logger(&logs.level), logs.queue.Logger(slog.LevelInfo)
	for _, err := range logs.slow {
		logs.always.Warn("starting without a log", "error", err)
	}
	return logs, nil
}

// newHandler takes every level; the loggers choose.
func newHandler(output io.Writer, asJSON bool) slog.Handler {
	options := &slog.HandlerOptions{Level: slog.LevelDebug, ReplaceAttr: spellDuration}
	if asJSON {
		return slog.NewJSONHandler(output, options)
	}
	return slog.NewTextHandler(output, options)
}

// spellDuration writes "3m2s" where JSON would get bare nanoseconds.
func spellDuration(_ []string, attr slog.Attr) slog.Attr {
	if attr.Value.Kind() == slog.KindDuration {
		return slog.String(attr.Key, attr.Value.Duration().String())
	}
	return attr
}

func (l *serveLogs) open(path string) (*logFile, error) {
	file := newLogFile(path)
	err := file.reopen()
	if errors.Is(err, errStillOpening) {
		l.slow = append(l.slow, err)
	} else if err != nil {
		return nil, err
	}
	l.files = append(l.files, file)
	return file, nil
}

// announce logs the configuration's warnings and notes.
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
	l.queue.Close()
	l.closeFiles()
}

func (l *serveLogs) closeFiles() {
	for _, file := range l.files {
		file.close()
	}
}

// Package recorder writes the requests that a router served to a trace file,
// and defines that file's format. Reading it is left to lab/trace.
package recorder

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/prompt"
)

const (
	maxQueuedRequests = 16_384
	maxQueuedBlocks   = 8 << 20 // 64 MiB
	batchBytes        = 256 << 10
	// A forgotten flag must not fill the disk, and a replay must hold the whole file.
	maxFileBytes = 1 << 30
	// Numbered names are tried up to here.
	maxFileNumber = 10_000
	warnInterval  = time.Minute
)

// A Recorder writes the requests that a router served to a file, as times,
// lengths and keyed hashes. Observe is safe for concurrent use, and never waits.
type Recorder struct {
	started time.Time
	logger  *slog.Logger

	queue        chan queued
	queuedBlocks atomic.Int64
	maxBlocks    int64
	dropped      atomic.Int64 // in all
	full         atomic.Bool

	startOnce, stopOnce sync.Once
	stop, stopped       chan struct{}

	// The rest belongs to the goroutine that writes.
	file file
	// key is random and lives only here. Without it nobody can compute the id
	// of a block from its text, so a guessed prompt cannot be looked up.
	key            cipher.Block
	size, maxSize  int64
	written        int64
	droppedInFile  int64
	droppedLogged  int64
	lastWarning    time.Time
	lastWriteError error
}

type file interface {
	io.WriterAt
	io.Closer
	Name() string
	Truncate(size int64) error
	Sync() error
}

type queued struct {
	entry  Entry
	blocks []uint64
}

// New creates the file, and starts nothing. If path exists, as after a
// restart, it takes the first free name of day.1.jsonl, day.2.jsonl and so on.
func New(path string, logger *slog.Logger) (*Recorder, error) {
	file, err := createNew(path)
	if err != nil {
		return nil, err
	}
	r, err := newRecorder(file, logger)
	if err != nil {
		return nil, errors.Join(err, file.Close(), os.Remove(file.Name()))
	}
	return r, nil
}

func newRecorder(file file, logger *slog.Logger) (*Recorder, error) {
	r := &Recorder{
		started: time.Now(), logger: logger.With("file", file.Name()), file: file, maxSize: maxFileBytes, maxBlocks: maxQueuedBlocks,
		queue: make(chan queued, maxQueuedRequests), stop: make(chan struct{}), stopped: make(chan struct{}),
	}
	var key [16]byte
	_, _ = rand.Read(key[:])         // never fails
	r.key, _ = aes.NewCipher(key[:]) // fails only for a key of another size
	var first bytes.Buffer
	appendLine(&first, Header{FormatName, Version, r.started.UTC()})
	return r, r.append(first.Bytes())
}

func createNew(path string) (*os.File, error) {
	extension := filepath.Ext(path)
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%q is a folder or a device; name an ordinary file", path)
	}
	if strings.EqualFold(extension, ".gz") {
		return nil, fmt.Errorf("%q would not be compressed; leave out the .gz", path)
	}
	for name, number := path, 1; number <= maxFileNumber; number++ {
		file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		switch {
		case err == nil:
			return file, nil
		case !errors.Is(err, fs.ErrExist):
			return nil, fmt.Errorf("%w; name a file in a folder that exists and is writable", err)
		}
		name = fmt.Sprintf("%s.%d%s", strings.TrimSuffix(path, extension), number, extension)
	}
	return nil, fmt.Errorf("%q exists, as do %d numbered files beside it; move them away, or give another name", path, maxFileNumber)
}

// Observe queues a finished request, if a worker served its prompt. It drops
// the request if the disk is behind.
func (r *Recorder) Observe(request *record.Request) {
	served := request.Status == http.StatusOK && (request.Failure == "" || request.TimeToFirstToken > 0)
	blocks, usage := request.Prompt.Blocks, request.Usage
	if !served || len(blocks) == 0 || request.Route == prompt.CountTokens.String() || r.full.Load() {
		return
	}
	e := Entry{
		AtMillis: toMillis(max(0, time.Since(r.started)-request.Duration)), DurationMillis: toMillis(request.Duration),
		PromptTokens: request.PromptTokens, OutputTokens: min(usage.OutputTokens, MaxTokens),
		QuotesAnswer: request.Prompt.QuotesAnswer, ByteBlocks: request.Prompt.OfBytes,
	}
	// A worker counts a whole batch, and the blocks are its first prompt's.
	if usage.PromptTokens > 0 && request.Prompt.Batch <= 1 {
		e.PromptTokens = usage.PromptTokens
		if usage.CacheReported {
			e.CachedTokens = new(usage.CachedTokens)
		}
	}
	e.PromptTokens, e.OutputTokens = min(e.PromptTokens, MaxTokens), max(0, e.OutputTokens/max(1, request.Prompt.Batch))
	if r.queuedBlocks.Add(int64(len(blocks))) <= r.maxBlocks {
		select {
		case r.queue <- queued{e, blocks}:
			return
		default:
		}
	}
	r.queuedBlocks.Add(-int64(len(blocks)))
	r.dropped.Add(1)
}

// Start begins to write. Close ends it.
func (r *Recorder) Start() {
	r.startOnce.Do(func() {
		r.logger.Info("recording a trace")
		go r.run()
	})
}

// Close writes what is queued and closes the file. If ctx ends first, as on a
// disk that hangs, it leaves that to finish in the background.
func (r *Recorder) Close(ctx context.Context) {
	r.stopOnce.Do(func() { close(r.stop) })
	r.startOnce.Do(func() { go r.run() })
	select {
	case <-r.stopped:
	case <-ctx.Done():
		r.logger.Warn("the disk is not taking the trace's last requests; stopping without them")
	}
}

func (r *Recorder) run() {
	defer close(r.stopped)
	var batch bytes.Buffer
	for stopping := false; !stopping || len(r.queue) > 0; {
		select {
		case next := <-r.queue:
			r.writeBatch(&batch, next)
		case <-r.stop:
			stopping = true
		}
	}
	r.writeBatch(&batch) // the last count of drops
	if err := errors.Join(r.file.Sync(), r.file.Close()); err != nil {
		r.logger.Warn("the end of the trace may be lost", "error", err)
	}
	r.logger.Info("trace closed", "requests", r.written, "dropped", r.dropped.Load())
}

// writeBatch writes the requests given, and others that are waiting. Nothing is
// held back, so a crash loses only the queue.
func (r *Recorder) writeBatch(batch *bytes.Buffer, taken ...queued) {
	batch.Reset()
	dropped := r.dropped.Load()
	if dropped > r.droppedInFile {
		appendLine(batch, Gap{dropped - r.droppedInFile})
	}
	requests := int64(len(taken))
	for _, next := range taken {
		r.encode(batch, next)
	}
	for ; len(r.queue) > 0 && batch.Len() < batchBytes; requests++ {
		r.encode(batch, <-r.queue)
	}

	if r.full.Load() {
		return
	}
	if r.size+int64(batch.Len()) > r.maxSize {
		r.full.Store(true)
		r.logger.Warn("the trace has reached its largest size, and recording has stopped; a restart begins a new file", "bytes", r.size)
		return
	}
	if err := r.append(batch.Bytes()); err != nil {
		r.dropped.Add(requests)
		r.lastWriteError = err
	} else {
		r.written, r.droppedInFile = r.written+requests, dropped
	}
	r.warnOfDrops()
}

func (r *Recorder) encode(batch *bytes.Buffer, next queued) {
	r.queuedBlocks.Add(-int64(len(next.blocks)))
	next.entry.Blocks = make([]byte, 0, len(next.blocks)*BlockIDBytes)
	var plain, keyed [aes.BlockSize]byte
	for _, id := range next.blocks {
		binary.LittleEndian.PutUint64(plain[:], id)
		r.key.Encrypt(keyed[:], plain[:])
		next.entry.Blocks = append(next.entry.Blocks, keyed[:BlockIDBytes]...)
	}
	appendLine(batch, next.entry)
}

// append writes all of lines or none, so the file can go on once the disk has room.
func (r *Recorder) append(lines []byte) error {
	if _, err := r.file.WriteAt(lines, r.size); err != nil {
		if stuck := r.file.Truncate(r.size); stuck != nil {
			// A cut line can be passed over only at the end of a file.
			r.full.Store(true)
			r.logger.Warn("the trace cannot be written, and recording has stopped", "error", stuck)
		}
		return err
	}
	r.size += int64(len(lines))
	return nil
}

func (r *Recorder) warnOfDrops() {
	dropped := r.dropped.Load()
	if dropped == r.droppedLogged || !r.lastWarning.IsZero() && time.Since(r.lastWarning) < warnInterval {
		return
	}
	cause := "the disk is slower than the traffic"
	if r.lastWriteError != nil {
		cause = r.lastWriteError.Error()
	}
	r.logger.Warn("requests were served but left out of the trace", "dropped", dropped, "cause", cause)
	r.droppedLogged, r.lastWarning, r.lastWriteError = dropped, time.Now(), nil
}

func appendLine(out *bytes.Buffer, line any) {
	_ = json.NewEncoder(out).Encode(line) // every line is plain, finite values
}

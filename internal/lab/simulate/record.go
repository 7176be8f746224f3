package simulate

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"io"
	"time"

	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/lab/replay"
	"github.com/warmpath/warmpath/internal/observe/recorder"
	"github.com/warmpath/warmpath/prefixindex"
)

// Record plays sessions, and writes the file that --record-trace would have if it were on
// between two times: the requests that both came and were answered then.
func Record(ctx context.Context, sessions []replay.Session, fleet Fleet, from, until time.Duration, out io.Writer) error {
	s, err := newSimulation(fleet)
	if err != nil {
		return err
	}
	lines := json.NewEncoder(out)
	if err := lines.Encode(recorder.Header{Format: recorder.FormatName, Version: recorder.Version, Started: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)}); err != nil {
		return err
	}
	s.onResult = func(c *call) {
		r := &c.result
		if s.stopped = s.stopped || s.now > until; s.stopped || r.Due < from || r.Err != nil {
			return
		}
		entry := recorder.Entry{
			AtMillis: 1000 * (r.Due - from).Seconds(), DurationMillis: 1000 * r.Latency.Seconds(),
			PromptTokens: r.PromptTokens, OutputTokens: r.OutputTokens, CachedTokens: &r.CachedTokens, QuotesAnswer: c.asked.QuotesAnswer,
		}
		for _, key := range index.KeysOf(c.asked.Prompt) {
			entry.Blocks = binary.LittleEndian.AppendUint64(entry.Blocks, key)
		}
		if r.PromptTokens%prefixindex.BlockTokens > 0 {
			entry.Blocks = binary.LittleEndian.AppendUint64(entry.Blocks, scramble(uint64(c.number)))
		}
		if err := lines.Encode(entry); err != nil {
			s.fail(err)
		}
	}
	return s.play(ctx, sessions)
}

package experiment

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/warmpath/warmpath/internal/base/text"
)

// Version 2 of files and messages adds groups, and policies with settings.
const newestVersion = 2

// version is the oldest that holds the experiment, so that an earlier release reads what it can run.
func (p *plan) version() int {
	if p.Settings.ComparesGroups() || strings.Contains(p.Settings.Control+p.Settings.Candidate, "=") {
		return newestVersion
	}
	return 1
}

// A file is one experiment as it is stored.
type file struct {
	Version    int    `json:"version"`
	Experiment header `json:"experiment"`
	// Router is the writer.
	Router   string                   `json:"router"`
	ByRouter map[string]*routerCounts `json:"sheets"`
}

func (r *run) encode() []byte {
	return append(mustEncode(file{Version: r.version(), Experiment: r.header, Router: r.self, ByRouter: r.byRouter}), '\n')
}

func decodeFile(data []byte) (*file, error) {
	f := new(file)
	err := json.Unmarshal(text.Decode(data), f)
	if f.Version > newestVersion {
		return nil, fmt.Errorf("a newer release wrote it, in version %d, and this one reads up to version %d", f.Version, newestVersion)
	}
	if err := cmp.Or(err, f.check()); err != nil {
		return nil, fmt.Errorf("it is damaged: %w", err)
	}
	return f, nil
}

func (f *file) check() error {
	if f.Version < 1 {
		return errors.New("it has no version")
	}
	if err := f.Experiment.check(); err != nil {
		return err
	}
	for _, s := range f.ByRouter {
		if s == nil || s.Periods == nil {
			return errBadCounts
		}
		if err := f.Experiment.checkPeriods(s.Periods); err != nil {
			return err
		}
	}
	return nil
}

const restartCaution = "A router restarted during the experiment. Requests that it had not yet saved are missing, and it began again with an empty index."

func (b *Book) restore(f *file) *run {
	r := b.add(f.Experiment.plan)
	r.mergeHeader(&f.Experiment)
	maps.Copy(r.byRouter, f.ByRouter)
	return r
}

// resume deals with the counts that the last process left open. A router that is
// alone goes on with them. A replica starts anew, since the others may hold a later copy.
func (r *run) resume(now time.Time, writer string, alone bool) {
	left := r.byRouter[writer]
	if left == nil || left.Final {
		return
	}
	r.caution(restartCaution)
	if alone && !r.over(now) {
		r.self = writer
	} else {
		left.Final = true
	}
	r.decided()
}

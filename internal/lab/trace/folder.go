package trace

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/warmpath/warmpath/internal/base/records"
	"github.com/warmpath/warmpath/internal/base/text"
)

// readFolder reads a coding session from each .json file, in the order of their names.
func readFolder(ctx context.Context, folder string, options Options) (*Trace, error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	var agents agentSessions
	for _, entry := range entries {
		name := entry.Name()
		if options.reached(agents.requests) || strings.HasPrefix(name, ".") || !strings.EqualFold(filepath.Ext(name), ".json") {
			continue
		}
		path := filepath.Join(folder, name)
		if err := cmp.Or(ctx.Err(), agents.addFile(path)); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	if agents.requests == 0 {
		return nil, fmt.Errorf("%s is a folder with no coding sessions in .json files; name a file in it", folder)
	}
	return finish(&agents, &Trace{Format: CodingSessions}, folder), nil
}

func (a *agentSessions) addFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(text.NewReader(file), records.MaxBytes+1))
	switch {
	case err != nil:
		return err
	case len(data) > records.MaxBytes:
		return fmt.Errorf("the file is over %d MiB; move it out of the folder", records.MaxBytes>>20)
	}
	return add(a, string(data))
}

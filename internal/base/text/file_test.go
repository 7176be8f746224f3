package text

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestReadPlainFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	if err := os.WriteFile(path, []byte("\ufeffabc"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		name, path string
		maxBytes   int64
		want       string
		err        error
	}{
		{"a file at the limit is decoded", path, 6, "abc", nil},
		{"one byte more is refused", path, 5, "", SizeError(5)},
		{"a folder is refused", dir, 6, "", ErrNotPlain},
		{"a missing file says so", path + "s", 6, "", os.ErrNotExist},
	} {
		if got, err := ReadPlainFile(test.path, test.maxBytes); string(got) != test.want || !errors.Is(err, test.err) {
			t.Errorf("%s: got %q, %v", test.name, got, err)
		}
	}
}

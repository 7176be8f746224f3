package hub

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/warmpath/warmpath/internal/base/text"
)

const (
	stagingPattern = ".partial-*"

	// maxLineBytes bounds a file that should hold one token or commit hash.
	maxLineBytes = 16 << 10
)

// cache is a folder laid out like Hugging Face's, or "" for none:
//
//	models--owner--name/refs/main                 holds a commit hash
//	models--owner--name/snapshots/<commit hash>/  holds the files
type cache string

func (c cache) folder(repo repository) string {
	return filepath.Join(string(c), "models--"+strings.ReplaceAll(repo.name, "/", "--"))
}

func (c cache) find(repo repository) (string, bool) {
	if c == "" {
		return "", false
	}
	commit := repo.revision
	if !commitHash.MatchString(commit) {
		commit = readLine(filepath.Join(c.folder(repo), "refs", repo.revision))
	}
	dir := filepath.Join(c.folder(repo), "snapshots", commit)
	if !commitHash.MatchString(commit) || !holdsTokenizer(dir) {
		return "", false
	}
	return dir, true
}

// publish moves a staged folder into place in one step, so that no reader sees
// a part of it.
func (c cache) publish(repo repository, commit, staged string) (string, error) {
	dir := filepath.Join(c.folder(repo), "snapshots", commit)
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return "", err
	}
	// Another router may have been faster, with the same files.
	if err := os.Rename(staged, dir); err != nil && !holdsTokenizer(dir) {
		return "", err
	}
	return dir, nil
}

// saveRef records the commit that a branch or tag points to.
func (c cache) saveRef(repo repository, commit string) error {
	if repo.revision == commit {
		return nil
	}
	path := filepath.Join(c.folder(repo), "refs", repo.revision)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), stagingPattern)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.WriteString(commit)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// readLine returns what a one-line file holds, or "" if it cannot be read.
func readLine(path string) string {
	line, _ := text.ReadFile(path, maxLineBytes)
	return strings.TrimSpace(string(line))
}

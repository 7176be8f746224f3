// Package hub finds the folder that holds a model's tokenizer files, fetching
// them from the Hugging Face hub if this machine lacks them. It does not read
// them. Find is safe for concurrent use, also by several processes.
package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const tokenizerFile = "tokenizer.json"

// vocabularyFiles each make a folder a tokenizer's: transformers' own, Kimi's and Mistral's.
var vocabularyFiles = []string{tokenizerFile, "tiktoken.model", "tekken.json"}

func holdsTokenizer(dir string) bool {
	return slices.ContainsFunc(vocabularyFiles, func(name string) bool { return exists(filepath.Join(dir, name)) })
}

// DefaultRevision is what an empty revision means.
const DefaultRevision = "main"

// Options configures Find.
type Options struct {
	// Revision is a branch, tag or commit. Empty means main. A path into a
	// Hugging Face cache names its own.
	Revision string

	// Getenv reads the environment. Nil means os.Getenv.
	Getenv func(string) string
}

// Find returns a folder with the tokenizer that a worker calls name. It takes
// the first of:
//
//   - a local folder, or the folder of a local tokenizer.json;
//   - the repository in the Hugging Face cache, which Find only reads;
//   - the repository on the hub, kept in warmpath's own cache;
//   - an earlier download, if the hub is out of reach or HF_HUB_OFFLINE is set.
//
// A path into a worker's Hugging Face cache stands for its repository and commit.
func Find(ctx context.Context, name string, options Options) (dir string, err error) {
	env := environment(os.Getenv)
	if options.Getenv != nil {
		env = options.Getenv
	}
	dir, localErr := FindLocal(name)
	if localErr == nil {
		return dir, nil
	}
	repo, ok := parseRepository(name, cmp.Or(options.Revision, DefaultRevision))
	if !ok {
		return "", localErr
	}
	if !validRevision.MatchString(repo.revision) || strings.Contains(repo.revision, "..") {
		return "", fmt.Errorf("tokenizer %q: revision %q is not a branch, tag or commit", name, repo.revision)
	}
	dir, err = findRepository(ctx, repo, env)
	if err == nil {
		return dir, nil
	}
	if errors.Is(localErr, errEmptyFolder) {
		return "", fmt.Errorf("%w; nor is it on the hub: %w", localErr, err)
	}
	return "", fmt.Errorf("tokenizer %q: %w", name, err)
}

var errEmptyFolder = errors.New("the folder holds no " + tokenizerFile)

// FindLocal is like Find, but takes name only as a path on this machine.
func FindLocal(name string) (string, error) {
	info, err := os.Stat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("tokenizer %q is neither a folder on this machine nor a repository (owner/name); "+
			"mount the folder here, or point --tokenizer-path at a copy", name)
	case err != nil:
		return "", fmt.Errorf("tokenizer: %w", err)
	case !info.IsDir() && slices.Contains(vocabularyFiles, filepath.Base(name)):
		return filepath.Dir(name), nil
	case !info.IsDir():
		return "", fmt.Errorf("tokenizer %q is a file; set --tokenizer-path to a folder that holds %s", name, tokenizerFile)
	}
	if holdsTokenizer(name) {
		return name, nil
	}
	if _, err := os.Stat(filepath.Join(name, tokenizerFile)); errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("tokenizer %q: %w (set --tokenizer-path to one that does)", name, errEmptyFolder)
	} else if err != nil {
		return "", fmt.Errorf("tokenizer: %w", err)
	}
	return name, nil
}

func findRepository(ctx context.Context, repo repository, env environment) (string, error) {
	// Another program may have downloaded only tokenizer.json to the shared cache,
	// so a snapshot without the config is a last resort.
	shared, inShared := cache(env.sharedCache()).find(repo)
	if inShared && exists(filepath.Join(shared, "tokenizer_config.json")) {
		return shared, nil
	}
	earlier, haveEarlier := env.findDownload(repo)
	if haveEarlier && commitHash.MatchString(repo.revision) {
		return earlier, nil
	}

	err := errors.New("it is in no local cache, and HF_HUB_OFFLINE is set; unset it, or point --tokenizer-path at a local copy")
	if !env.offline() {
		var dir string
		dir, err = download(ctx, repo, env)
		if err == nil {
			return dir, nil
		}
	}
	if fallback := cmp.Or(earlier, shared); fallback != "" && ctx.Err() == nil {
		return fallback, nil
	}
	return "", err
}

// repository is one revision of a model on the hub.
type repository struct{ name, revision string }

var (
	validName     = regexp.MustCompile(`^(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}$`)
	validRevision = regexp.MustCompile(`^\w[\w.+/-]{0,254}$`)
	commitHash    = regexp.MustCompile(`^[0-9a-f]{40}$`)
	snapshotPath  = regexp.MustCompile(`(?:^|/)models--([^/]+)/snapshots/([^/]+)(?:/|/tokenizer\.json)?$`)
)

func parseRepository(name, revision string) (repository, bool) {
	if parts := snapshotPath.FindStringSubmatch(name); parts != nil {
		name, revision = strings.Replace(parts[1], "--", "/", 1), parts[2]
	}
	valid := validName.MatchString(name) && !strings.Contains(name, "..") && !strings.Contains(name, "--")
	return repository{name, revision}, valid
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

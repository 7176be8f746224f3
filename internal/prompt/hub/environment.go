package hub

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const defaultEndpoint = "https://huggingface.co"

// environment reads the variables of Hugging Face's own client, as it does.
type environment func(string) string

// path returns the folder or file that a variable names, or "".
func (env environment) path(variable string) string {
	value := env(variable)
	if rest, ok := strings.CutPrefix(value, "~/"); ok {
		return under(env("HOME"), rest)
	}
	return value
}

// under is filepath.Join, but returns "" if dir is "".
func under(dir, name string) string {
	if dir == "" {
		return ""
	}
	return filepath.Join(dir, name)
}

func (env environment) userCache() string {
	return cmp.Or(env.path("XDG_CACHE_HOME"), under(env("HOME"), ".cache"))
}

func (env environment) home() string {
	return cmp.Or(env.path("HF_HOME"), under(env.userCache(), "huggingface"))
}

func (env environment) sharedCache() string {
	return cmp.Or(env.path("HF_HUB_CACHE"), env.path("HUGGINGFACE_HUB_CACHE"), under(env.home(), "hub"))
}

func (env environment) ownCache() string { return under(env.userCache(), "warmpath/tokenizers") }

// tempCache serves a container whose home is read-only.
func (env environment) tempCache() string {
	return filepath.Join(cmp.Or(env("TMPDIR"), os.TempDir()), fmt.Sprint("warmpath-tokenizers-", os.Getuid()))
}

func (env environment) findDownload(repo repository) (string, bool) {
	if dir, ok := cache(env.ownCache()).find(repo); ok || !isPrivate(env.tempCache()) {
		return dir, ok
	}
	return cache(env.tempCache()).find(repo)
}

func (env environment) writableCache() (cache, error) {
	if dir := env.ownCache(); makeWritable(dir) == nil {
		return cache(dir), nil
	}
	dir := env.tempCache()
	err := makeWritable(dir)
	if err == nil && !isPrivate(dir) {
		err = fmt.Errorf("others can write to %s", dir)
	}
	if err != nil {
		return "", fmt.Errorf("no folder to download into (%w); set XDG_CACHE_HOME to a writable one", err)
	}
	return cache(dir), nil
}

func makeWritable(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	probe, err := os.MkdirTemp(dir, stagingPattern)
	if err != nil {
		return err
	}
	return os.Remove(probe)
}

func (env environment) offline() bool {
	value := strings.TrimSpace(cmp.Or(env("HF_HUB_OFFLINE"), env("TRANSFORMERS_OFFLINE")))
	return slices.Contains([]string{"1", "on", "yes", "true"}, strings.ToLower(value))
}

func (env environment) endpoint() (*url.URL, error) {
	endpoint, err := url.Parse(cmp.Or(strings.TrimSpace(env("HF_ENDPOINT")), defaultEndpoint))
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		// The value is not repeated, because it may hold a password.
		return nil, errors.New("HF_ENDPOINT is not a URL; write it like " + defaultEndpoint)
	}
	return endpoint, nil
}

// token returns the user's access token, or "".
func (env environment) token() (string, error) {
	source, token := "HF_TOKEN", cmp.Or(env("HF_TOKEN"), env("HUGGING_FACE_HUB_TOKEN"))
	if token == "" {
		source = cmp.Or(env.path("HF_TOKEN_PATH"), under(env.home(), "token"))
		token = readLine(source)
	}
	token = strings.TrimSpace(token)
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("%s holds more than a token; leave the token alone on one line", source)
	}
	return token, nil
}

package hub

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	// maxFileBytes is about eight times the size of Gemma 3's tokenizer.json.
	maxFileBytes = 256 << 20

	maxRedirects = 10

	replyTimeout    = 30 * time.Second
	downloadTimeout = 10 * time.Minute
)

// optionalFiles are the others that decide a worker's ids.
var optionalFiles = []string{
	"tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja", "chat_template.json", "config.json",
}

var errNotFound = errors.New("not found")

// download fetches a repository's tokenizer files, unless the cache has the
// commit that the hub names.
func download(ctx context.Context, repo repository, env environment) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	hub, err := newClient(env)
	if err != nil {
		return "", err
	}
	defer hub.transport.CloseIdleConnections()
	store, err := env.writableCache()
	if err != nil {
		return "", err
	}

	first := 0
	body, commit, err := hub.open(ctx, repo, tokenizerFile)
	for other := 1; errors.Is(err, errNotFound) && other < len(vocabularyFiles); other++ {
		// If the repository has none of them, the first error is the one to show.
		if otherBody, otherCommit, otherErr := hub.open(ctx, repo, vocabularyFiles[other]); !errors.Is(otherErr, errNotFound) {
			first, body, commit, err = other, otherBody, otherCommit, otherErr
		}
	}
	if err != nil {
		return "", err
	}
	defer body.Close()
	dir, cached := store.find(repository{repo.name, commit})
	if !cached {
		dir, err = hub.fetch(ctx, repo, commit, vocabularyFiles[first:], body, store)
		if err != nil {
			return "", err
		}
	}
	return dir, store.saveRef(repo, filepath.Base(dir))
}

// fetch stores the vocabularies, the first of which is open already, and the other files, in a folder named for their commit.
func (c *client) fetch(ctx context.Context, repo repository, commit string, vocabularies []string, first io.Reader, store cache) (dir string, err error) {
	staged, err := os.MkdirTemp(string(store), stagingPattern)
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(staged)

	contents := sha256.New()
	if err := save(filepath.Join(staged, vocabularies[0]), first, contents); err != nil {
		return "", err
	}
	for _, name := range slices.Concat(vocabularies[1:], optionalFiles) {
		body, from, err := c.open(ctx, repo, name)
		if errors.Is(err, errNotFound) {
			continue
		} else if err != nil {
			return "", err
		}
		if err := errors.Join(save(filepath.Join(staged, name), body, contents), body.Close()); err != nil {
			return "", err
		}
		if from != "" && commit != "" && from != commit {
			return "", fmt.Errorf("%s changed during the download; try again", repo.name)
		}
	}
	switch {
	case commit != "":
	case commitHash.MatchString(repo.revision):
		commit = repo.revision
	default: // a mirror that names no commits
		commit = hex.EncodeToString(contents.Sum(nil)[:20])
	}
	return store.publish(repo, commit, staged)
}

func save(path string, body io.Reader, contents hash.Hash) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	name := filepath.Base(path)
	contents.Write([]byte(name))
	size, err := io.Copy(io.MultiWriter(file, contents), io.LimitReader(body, maxFileBytes+1))
	if err == nil && size > maxFileBytes {
		err = errTooLarge
	} else if err == nil {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return fmt.Errorf("downloading %s: %w", name, err)
	}
	return nil
}

var errTooLarge = fmt.Errorf("it is over %d MiB, too large for a tokenizer file", maxFileBytes>>20)

type client struct {
	endpoint  *url.URL
	token     string
	transport *http.Transport
}

func newClient(env environment) (*client, error) {
	endpoint, err := env.endpoint()
	if err != nil {
		return nil, err
	}
	token, err := env.token()
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           (&net.Dialer{Timeout: replyTimeout}).DialContext,
		TLSHandshakeTimeout:   replyTimeout,
		ResponseHeaderTimeout: replyTimeout,
	}
	return &client{endpoint, token, transport}, nil
}

// open starts to read one file. commit is "" if the hub does not name it.
func (c *client) open(ctx context.Context, repo repository, name string) (body io.ReadCloser, commit string, err error) {
	address := c.endpoint.JoinPath(repo.name, "resolve", url.PathEscape(repo.revision), name)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, "", err
	}
	request.Header.Set("User-Agent", "warmpath")
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	// The hub names the commit, then sends a large file's reader to a CDN.
	noteCommit := func(response *http.Response) {
		if named := response.Header.Get("X-Repo-Commit"); commit == "" && commitHash.MatchString(named) {
			commit = named
		}
	}
	redirect := func(next *http.Request, via []*http.Request) error {
		noteCommit(next.Response)
		// net/http would pass the token on to a subdomain or another port.
		if next.URL.Scheme != c.endpoint.Scheme || next.URL.Host != c.endpoint.Host {
			next.Header.Del("Authorization")
		}
		if len(via) > maxRedirects {
			return errors.New("too many redirects")
		}
		return nil
	}
	response, err := (&http.Client{Transport: c.transport, CheckRedirect: redirect}).Do(request)
	if err != nil {
		// Leave out the URL: after a redirect it holds a signature.
		if wrapper, ok := errors.AsType[*url.Error](err); ok {
			err = wrapper.Err
		}
		return nil, "", fmt.Errorf("cannot reach %s: %w; check the network and HF_ENDPOINT, or point --tokenizer-path at a local copy", c.endpoint.Host, err)
	}
	if err := c.check(response, repo, name); err != nil {
		response.Body.Close()
		return nil, "", err
	}
	noteCommit(response)
	return response.Body, commit, nil
}

// check turns a reply that is not the file into its cause and its fix.
func (c *client) check(response *http.Response, repo repository, name string) error {
	status, code := response.StatusCode, response.Header.Get("X-Error-Code")
	refused := status == http.StatusUnauthorized || status == http.StatusForbidden
	switch {
	case status == http.StatusOK && response.ContentLength > maxFileBytes:
		return fmt.Errorf("downloading %s: %w", name, errTooLarge)
	case status == http.StatusOK && strings.HasPrefix(response.Header.Get("Content-Type"), "text/html"):
		return fmt.Errorf("%s sent a web page in place of %s; check HF_ENDPOINT and any proxy", c.endpoint.Host, name)
	case status == http.StatusOK:
		return nil
	case code == "GatedRepo" && c.token == "":
		return errors.New("the model is gated; accept its terms on the hub and set HF_TOKEN, or point --tokenizer-path at a local copy")
	case code == "GatedRepo":
		return errors.New("the model is gated, and HF_TOKEN does not open it; accept its terms with the token's account, or point --tokenizer-path at a local copy")
	case refused && c.token == "":
		return fmt.Errorf("%s has no public model of that name (HTTP %d); set HF_TOKEN if it is private, or point --tokenizer-path at a local copy", c.endpoint.Host, status)
	case refused:
		return fmt.Errorf("%s refused the token (HTTP %d); check that HF_TOKEN is valid and may read the model", c.endpoint.Host, status)
	case code == "RevisionNotFound":
		return fmt.Errorf("%s has no revision %q; point --tokenizer-path at a local copy", repo.name, repo.revision)
	case code == "RepoNotFound":
		return fmt.Errorf("%s has no model of that name that HF_TOKEN may read; point --tokenizer-path at a local copy", c.endpoint.Host)
	case status == http.StatusNotFound:
		return fmt.Errorf("%s was %w in %s on %s; set --tokenizer-path to a folder or model that has one", name, errNotFound, repo.name, c.endpoint.Host)
	}
	return fmt.Errorf("%s answered HTTP %d for %s; try again later, or point --tokenizer-path at a local copy", c.endpoint.Host, status, name)
}

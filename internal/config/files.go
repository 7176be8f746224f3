package config

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/warmpath/warmpath/internal/flags"
)

// A system's whole bundle of authorities is about 200 KB.
const maxPEMBytes = 16 << 20

// resolveTokenizer catches a wrong path now. The tokenizer loads later, in the
// background, where a failure only means routing on bytes.
func (*settings) resolveTokenizer(c *Config) error {
	if template := c.Router.ChatTemplate; template != "" {
		if err := checkFile(template); err != nil {
			return fileError("chat-template", template, err, "the path of a Jinja file")
		}
	}
	path := c.Router.TokenizerPath
	if path == "" {
		return nil
	}
	const want = "a folder that holds tokenizer.json, or a model name such as Qwen/Qwen3-8B"
	info, err := os.Stat(path)
	switch {
	case err != nil && isModelName(path):
		return nil
	case err != nil:
		return fileError("tokenizer-path", path, err, want)
	case !info.IsDir() && filepath.Base(path) == "tokenizer.json": // sglang_router's form
		c.Router.TokenizerPath, err = filepath.Abs(filepath.Dir(path))
		return err
	}
	file := filepath.Join(path, "tokenizer.json")
	if err := checkFile(file); err != nil {
		return fileError("tokenizer-path", file, err, want)
	}
	return nil
}

func isModelName(name string) bool {
	return consistsOf(name, "-._/") && strings.Count(name, "/") <= 1 && strings.Trim(name, "./") == name
}

type tlsFiles struct {
	authorities      []string
	certificate, key string
}

func (s *settings) resolveTLS(c *Config) error {
	files := s.tls
	if (files.certificate == "") != (files.key == "") {
		return flags.Usagef("--client-cert-path and --client-key-path go together; give both or neither")
	}
	if len(files.authorities) == 0 && files.certificate == "" {
		return nil
	}
	roots, err := files.loadAuthorities()
	if err != nil {
		return err
	}
	c.Router.WorkerTLS = &tls.Config{RootCAs: roots}
	if files.certificate != "" {
		pair, err := files.loadKeyPair()
		if err != nil {
			return err
		}
		c.Router.WorkerTLS.Certificates = []tls.Certificate{pair}
	}
	return nil
}

func (f tlsFiles) loadAuthorities() (*x509.CertPool, error) {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	for _, path := range f.authorities {
		pem, err := readPEM("ca-cert-paths", path)
		if err != nil {
			return nil, err
		}
		if !roots.AppendCertsFromPEM(pem) {
			return nil, fileError("ca-cert-paths", path, errors.New("no certificate in it"), "a PEM file")
		}
	}
	return roots, nil
}

func (f tlsFiles) loadKeyPair() (tls.Certificate, error) {
	certificate, err := readPEM("client-cert-path", f.certificate)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := readPEM("client-key-path", f.key)
	if err != nil {
		return tls.Certificate{}, err
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		err = flags.Usagef("--client-cert-path and --client-key-path: %w; give a PEM certificate and its unencrypted key", err)
	}
	return pair, err
}

func readPEM(flag, path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fileError(flag, path, err, "a PEM file")
	}
	defer file.Close()
	pem, err := io.ReadAll(io.LimitReader(file, maxPEMBytes+1))
	if err == nil && len(pem) > maxPEMBytes {
		err = errors.New("over 16 MiB")
	}
	if err != nil {
		return nil, fileError(flag, path, err, "a PEM file")
	}
	return bytes.TrimPrefix(pem, []byte("\ufeff")), nil
}

func checkFile(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return errors.New("not a plain file")
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return file.Close()
}

func fileError(flag, path string, cause error, want string) error {
	if pathError, ok := errors.AsType[*fs.PathError](cause); ok {
		cause = pathError.Err
	}
	return flags.Usagef("--%s: %s: %w; give %s", flag, flags.Quote(path), cause, want)
}

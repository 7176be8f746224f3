package flags

import (
	"crypto/x509"
	"errors"
	"io/fs"
	"strings"

	"github.com/warmpath/warmpath/internal/base/text"
)

// A system's whole bundle of authorities is about 200 KB, and so is a list of
// 5,000 workers.
const maxFileBytes = 16 << 20

// FileError reports why a file that the flag names is of no use, and asks for want.
func (s *Set) FileError(flag, path string, cause error, want string) error {
	if pathError, ok := errors.AsType[*fs.PathError](cause); ok {
		cause = pathError.Err
	}
	return Usagef("%s: %s: %w; give %s", s.Origin(flag), Quote(path), cause, want)
}

// ReadFile reads a file that the flag names. If it cannot, the error asks for want.
func (s *Set) ReadFile(flag, path, want string) ([]byte, error) {
	contents, err := text.ReadFile(path, maxFileBytes)
	if err != nil {
		return nil, s.FileError(flag, path, err, want)
	}
	return contents, nil
}

// ReadPEM is ReadFile for certificates and keys.
func (s *Set) ReadPEM(flag, path string) ([]byte, error) {
	if strings.Contains(path, "-----BEGIN") { // The usual error would quote a private key.
		return nil, Usagef("%s holds PEM text; give the path of a file with that text", s.Origin(flag))
	}
	return s.ReadFile(flag, path, "a PEM file")
}

// LoadAuthorities adds the certificates in the flag's files to the system's.
func (s *Set) LoadAuthorities(flag string, paths []string) (*x509.CertPool, error) {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	for _, path := range paths {
		pem, err := s.ReadPEM(flag, path)
		if err != nil {
			return nil, err
		}
		if !roots.AppendCertsFromPEM(pem) {
			return nil, s.FileError(flag, path, errors.New("no certificate in it"), "a PEM file")
		}
	}
	return roots, nil
}

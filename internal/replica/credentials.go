package replica

import (
	"bytes"
	"errors"
	"io"
	"os"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
)

const maxCredentialsBytes = 1 << 20

// CheckCredentials refuses a file that is neither a .creds file nor a user's NKey seed.
func CheckCredentials(path string) error {
	_, err := readCredentials(path)
	return err
}

func readCredentials(path string) (nats.Option, error) {
	// Opening a pipe could wait for ever.
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, errors.New("not a plain file")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxCredentialsBytes))
	if err != nil {
		return nil, err
	}
	text = bytes.ReplaceAll(bytes.TrimPrefix(text, []byte("\ufeff")), []byte("\r"), nil)
	text = append(bytes.TrimSpace(text), '\n')

	key, err := nkeys.ParseDecoratedUserNKey(text)
	if err != nil {
		return nil, errors.New("no user's NKey seed in it")
	}
	if !bytes.Contains(text, []byte("NATS USER JWT")) {
		public, err := key.PublicKey()
		return nats.Nkey(public, key.Sign), err
	}
	jwt, err := nkeys.ParseDecoratedJWT(text)
	return nats.UserJWT(func() (string, error) { return jwt, nil }, key.Sign), err
}

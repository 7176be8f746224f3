package replica

import (
	"bytes"
	"errors"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/warmpath/warmpath/internal/base/text"
)

const maxCredentialsBytes = 1 << 20

// CheckCredentials refuses a file that is neither a .creds file nor a user's NKey seed.
func CheckCredentials(path string) error {
	_, err := readCredentials(path)
	return err
}

func readCredentials(path string) (nats.Option, error) {
	contents, err := text.ReadPlainFile(path, maxCredentialsBytes)
	if err != nil {
		return nil, err
	}
	contents = append(bytes.TrimSpace(bytes.ReplaceAll(contents, []byte("\r"), nil)), '\n')

	key, err := nkeys.ParseDecoratedUserNKey(contents)
	if err != nil {
		return nil, errors.New("no user's NKey seed in it")
	}
	if !bytes.Contains(contents, []byte("NATS USER JWT")) {
		public, err := key.PublicKey()
		return nats.Nkey(public, key.Sign), err
	}
	jwt, err := nkeys.ParseDecoratedJWT(contents)
	return nats.UserJWT(func() (string, error) { return jwt, nil }, key.Sign), err
}

package harness

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
)

// Post sends JSON, and has read take the body of a reply with status 200.
func Post(ctx context.Context, client *http.Client, url string, body []byte, read func(io.Reader) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	reply, err := client.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		message, _ := io.ReadAll(io.LimitReader(reply.Body, 300)) // what arrived will do
		return errors.New(reply.Status + ": " + string(message))
	}
	return read(reply.Body)
}

// Discard reads a reply that is not needed.
func Discard(body io.Reader) error {
	_, err := io.Copy(io.Discard, body)
	return err
}

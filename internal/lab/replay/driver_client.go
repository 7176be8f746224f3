package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const infoTimeout = 30 * time.Second

// ErrNoReply matches an error of GetJSON's when the server could not be reached.
var ErrNoReply = errors.New("no reply")

// newClient takes no proxy from the environment and follows no redirect:
// either would be measured too, and would see the key.
func (d *Driver) newClient(timeout time.Duration) *http.Client {
	transport := &http.Transport{MaxIdleConnsPerHost: maxIdleConnections, IdleConnTimeout: idleTimeout, DisableCompression: true}
	if d.Speed > 1 {
		transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			return withPromptAcks(conn), err
		}
	}
	return &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       timeout,
	}
}

func (d *Driver) newRequest(ctx context.Context, method, path string, header http.Header, body io.Reader) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, method, d.URL+path, body)
	if err != nil {
		return nil, err
	}
	if d.APIKey != "" {
		header.Set("Authorization", "Bearer "+d.APIKey)
	}
	if d.Client != "" {
		header.Set("X-Client-Id", d.Client)
	}
	maps.Copy(header, d.Header)
	request.Header, request.Host = header, cmp.Or(header.Get("Host"), request.Host)
	return request, nil
}

// refusal hides the long values of Header as it does the key, since any of them may be one.
func (d *Driver) refusal(response *http.Response) error {
	const shortestKey = 12
	err := statusError(response, d.APIKey)
	if status, ok := errors.AsType[*StatusError](err); ok {
		for _, values := range d.Header {
			for _, word := range strings.Fields(strings.Join(values, " ")) {
				if len(word) >= shortestKey {
					status.Message = strings.ReplaceAll(status.Message, word, "[header]")
				}
			}
		}
	}
	return err
}

// GetJSON decodes the reply of a route. A field of an unexpected type is left at zero.
func (d Driver) GetJSON(ctx context.Context, path string, into any) error {
	client := d.newClient(infoTimeout)
	defer client.CloseIdleConnections()
	request, err := d.newRequest(ctx, http.MethodGet, path, http.Header{}, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNoReply, withoutAddresses(err))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return d.refusal(response)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	if err != nil {
		return withoutAddresses(err)
	}
	if decode(body, into) != nil { // The parser's error would quote the body, which can hold keys.
		return errors.New("the reply is not JSON")
	}
	return nil
}

// ListedModel is an entry of /v1/models.
type ListedModel struct {
	ID string
	// ContextTokens is zero if the server does not say.
	ContextTokens int `json:"max_model_len"`
}

// FirstModel returns the first model that the server lists.
func (d Driver) FirstModel(ctx context.Context) (ListedModel, error) {
	var listing struct{ Data []ListedModel }
	if err := d.GetJSON(ctx, "/v1/models", &listing); err != nil {
		return ListedModel{}, err
	}
	if len(listing.Data) == 0 || listing.Data[0].ID == "" {
		return ListedModel{}, errors.New("the reply lists no model")
	}
	return listing.Data[0], nil
}

// RouterState is what a router's /workers says. Only warmpath lists a tokenizer.
type RouterState struct {
	Workers []struct {
		Healthy bool `json:"is_healthy"`
	}
	Tokenizer struct{ Status string }
}

// Healthy counts the workers that are.
func (s *RouterState) Healthy() (healthy int) {
	for _, worker := range s.Workers {
		if worker.Healthy {
			healthy++
		}
	}
	return healthy
}

// withoutAddresses drops the URL and the ports from a network error, so that
// failures of one kind have one message.
func withoutAddresses(err error) error {
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		return fmt.Errorf("%s: %w", failure.Op, failure.Err)
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	}
	return err
}

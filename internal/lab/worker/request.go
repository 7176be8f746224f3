package worker

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"strings"
)

const maxBodyBytes = 64 << 20

// A Request holds the fields that shape a reply, and those that partition the cache.
type Request struct {
	ID            string `json:"rid"`
	Model         string `json:"model"`
	Stream        bool   `json:"stream"`
	StreamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
	CacheDetails bool   `json:"return_cached_tokens_details"`
	LoRAPath     string `json:"lora_path"`
	ExtraKey     string `json:"extra_key"`
	CacheSalt    string `json:"cache_salt"`
}

const partitionFormat = "%q%q%q" // adapter, extra key, salt

// Partition names the part of the cache that the request may use.
func (r *Request) Partition() string {
	_, adapter, inModel := strings.Cut(r.Model, ":")
	if !inModel {
		adapter = r.LoRAPath
	}
	return fmt.Sprintf(partitionFormat, adapter, r.ExtraKey, r.CacheSalt)
}

// readBody decodes a JSON object into fields, and also returns its text. A member of the wrong type counts as absent.
func readBody(rw http.ResponseWriter, r *http.Request, fields any) ([]byte, *Refusal) {
	if mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType != "application/json" {
		return nil, invalid("Unsupported Media Type: send Content-Type: application/json")
	}
	if r.ContentLength > maxBodyBytes {
		return nil, tooLarge
	}
	body := bytes.NewBuffer(make([]byte, 0, r.ContentLength+bytes.MinRead+1))
	if _, err := body.ReadFrom(http.MaxBytesReader(rw, r.Body, maxBodyBytes)); errors.As(err, new(*http.MaxBytesError)) {
		return nil, tooLarge
	} else if err != nil {
		return nil, invalid("the body was cut short")
	}
	err := json.Unmarshal(body.Bytes(), fields)
	if errors.As(err, new(*json.SyntaxError)) || !bytes.HasPrefix(bytes.TrimSpace(body.Bytes()), []byte("{")) {
		return nil, invalid("the body is not a JSON object")
	}
	return body.Bytes(), nil
}

package wire

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/warmpath/warmpath/internal/engine"
)

// maxModels bounds a worker's names and LoRA adapters.
const maxModels = 4096

// ReadModels fills in the models, adapters and owner from a reply of /v1/models, and
// returns its first entry. The served name, if known from elsewhere, goes first.
func ReadModels(info *engine.Info, served string, listing Field) (first Field) {
	if served != "" {
		info.Models = append(info.Models, served)
	}
	listed := 0
	listing.Get("data").Elements(func(entry Field) {
		if listed++; listed > maxModels {
			return
		} else if listed == 1 {
			first, info.Owner = entry, entry.Get("owned_by").Text()
		}
		id := entry.Get("id").Text()
		if id != "" && id != served {
			info.Models = append(info.Models, id)
		}
		if entry.Get("parent").Text() != "" {
			info.Adapters = append(info.Adapters, id)
		}
	})
	return first
}

// IsWithheld reports whether a worker has answered that it lacks a route, or wants a key for it.
// It leaves out a wrong key, with which the worker would refuse every request too.
func IsWithheld(err error) bool {
	return engine.IsUnheard(err) && !engine.IsWrongKey(err)
}

// GetOptional reads a route that a worker may well lack. Its lack gives no reply and no error.
// A failure that may pass is an error, so that it does not replace what was read before.
func GetOptional(ctx context.Context, worker engine.Endpoint, path string) ([]byte, error) {
	reply, err := worker.Get(ctx, path)
	if IsWithheld(err) || engine.StatusOf(err) == http.StatusNotImplemented {
		return nil, nil
	}
	return reply, err
}

// ListModels is ReadModels on the worker's own reply. One that is withheld is noted in info.
func ListModels(ctx context.Context, worker engine.Endpoint, info *engine.Info) (first Field, err error) {
	listing, err := worker.Get(ctx, "/v1/models")
	if IsWithheld(err) {
		info.Withheld, err = err, nil
	}
	return ReadModels(info, "", Of(listing)), err
}

// Tokenize is engine.Control's TokenIDs, for a worker whose /tokenize takes the body of a request.
func Tokenize(ctx context.Context, worker engine.Endpoint, body []byte) ([]uint32, error) {
	reply, err := worker.Call(ctx, http.MethodPost, "/tokenize", body)
	switch engine.StatusOf(err) {
	case http.StatusBadRequest, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusUnprocessableEntity:
		return nil, engine.ErrNoTokenIDs
	}
	if err != nil {
		return nil, err
	}
	var ids []uint32
	if json.Unmarshal([]byte(Of(reply).Get("tokens")), &ids) != nil || len(ids) == 0 {
		return nil, engine.ErrNoTokenIDs
	}
	return ids, nil
}

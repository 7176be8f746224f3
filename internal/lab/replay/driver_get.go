package replay

import (
	"context"
	"encoding/json"

	"github.com/valyala/fastjson"
)

// Get is GetJSON for the callers that still read with fastjson.
func (d Driver) Get(ctx context.Context, path string) (*fastjson.Value, error) {
	var reply json.RawMessage
	if err := d.GetJSON(ctx, path, &reply); err != nil {
		return nil, err
	}
	return fastjson.ParseBytes(reply)
}

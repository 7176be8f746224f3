package telemetry

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
)

// keepRecord copies a record, so that its caller may change or reuse what it
// logged before the line is written. It also gives the size of the text.
func keepRecord(record slog.Record) (kept slog.Record, bytes int64) {
	kept = slog.NewRecord(record.Time, record.Level, record.Message, record.PC)
	size := len(record.Message)
	for attr := range record.Attrs {
		kept.AddAttrs(keepAttr(attr, &size))
	}
	return kept, int64(size)
}

func keepAttr(attr slog.Attr, size *int) slog.Attr {
	*size += len(attr.Key)
	value := attr.Value.Resolve()
	switch value.Kind() {
	case slog.KindString:
		// A short string can be a slice of a whole body.
		*size += len(value.String())
		value = slog.StringValue(strings.Clone(value.String()))
	case slog.KindGroup:
		var members []slog.Attr
		for _, member := range value.Group() {
			members = append(members, keepAttr(member, size))
		}
		value = slog.GroupValue(members...)
	case slog.KindAny:
		value = slog.AnyValue(keepAny(value.Any(), size))
	}
	return slog.Attr{Key: attr.Key, Value: value}
}

func keepAny(value any, size *int) any {
	if raw, ok := value.([]byte); ok {
		value = string(raw)
	}
	text := fmt.Sprintf("%+v", value)
	*size += len(text)
	// An error does not change, and a handler may want to look into it.
	if _, ok := value.(error); ok || value == nil {
		return value
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		return text
	}
	*size += len(encoded)
	return spelledValue{text, encoded}
}

// spelledValue is a value as it was when logged, for a handler of text or of JSON.
type spelledValue struct {
	text string
	json []byte
}

func (v spelledValue) String() string               { return v.text }
func (v spelledValue) MarshalJSON() ([]byte, error) { return v.json, nil }

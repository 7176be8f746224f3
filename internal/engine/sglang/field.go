package sglang

import "github.com/warmpath/warmpath/internal/engine/wire"

// A field is a wire.Field of a worker's metadata.
type field wire.Field

func fieldOf(data []byte) field { return field(wire.Of(data)) }

func (f field) get(key string) field { return field(wire.Field(f).Get(key)) }
func (f field) isSet() bool          { return wire.Field(f).IsSet() }
func (f field) text() string         { return wire.Field(f).Text() }
func (f field) count() int           { return wire.Field(f).Count() }

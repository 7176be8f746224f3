package cachefeed

import (
	"encoding/binary"
	"math"
)

var (
	kindNames   = [...]string{Stored: storedName, Removed: removedName, Cleared: clearedName}
	mediumNames = [...]string{Device: deviceName, Host: hostName, Elsewhere: elsewhereName}
)

// AppendBatch spells a batch as SGLang does, byte for byte.
func AppendBatch(out []byte, batch Batch, encoding Encoding) []byte {
	out = binary.BigEndian.AppendUint64(append(out, packShortArray+3, packFloat64), math.Float64bits(batch.UnixSeconds))
	out = appendArray(out, len(batch.Events))
	for i := range batch.Events {
		out = appendEvent(out, &batch.Events[i], encoding)
	}
	if !batch.HasRank {
		return append(out, packNil)
	}
	return appendInteger(out, int64(batch.Rank))
}

func appendEvent(out []byte, event *Event, encoding Encoding) []byte {
	keys := append([]string{typeKey}, positions[event.Kind]...)
	salted := event.Kind == Stored && event.Salt != ""
	if salted {
		keys = append(keys, saltKey)
	}
	if encoding == Arrays {
		out = appendArray(out, len(keys))
		for _, key := range keys {
			if key == saltKey {
				out = appendText(append(out, packShortMap+1), key)
			}
			out = appendField(out, event, key)
		}
		return out
	}
	if event.Kind == Stored && event.Adapter != "" {
		keys = append(keys, adapterKey)
	}
	out = append(out, packShortMap+byte(len(keys)))
	for _, key := range keys {
		out = appendField(appendText(out, key), event, key)
	}
	return out
}

func appendField(out []byte, event *Event, key string) []byte {
	switch key {
	case typeKey:
		return appendText(out, kindNames[event.Kind])
	case hashesKey:
		out = appendArray(out, len(event.Hashes))
		for _, hash := range event.Hashes {
			out = appendInteger(out, hash)
		}
		return out
	case parentKey:
		if event.HasParent {
			return appendInteger(out, event.Parent)
		}
	case tokensKey:
		return appendTokens(out, event)
	case pageTokensKey:
		return appendInteger(out, int64(event.PageTokens))
	case mediumKey:
		return appendText(out, mediumNames[event.Medium])
	case saltKey:
		return appendText(out, event.Salt)
	case adapterKey:
		return appendText(out, event.Adapter)
	}
	return append(out, packNil)
}

func appendTokens(out []byte, event *Event) []byte {
	out = appendArray(out, len(event.Tokens))
	for i, token := range event.Tokens {
		if !event.Paired {
			out = appendInteger(out, int64(token))
			continue
		}
		next := event.Following
		if i+1 < len(event.Tokens) {
			next = event.Tokens[i+1]
		}
		out = appendInteger(appendInteger(appendArray(out, 2), int64(token)), int64(next))
	}
	return out
}

func appendArray(out []byte, length int) []byte {
	switch {
	case length < 16:
		return append(out, packShortArray+byte(length))
	case length <= math.MaxUint16:
		return binary.BigEndian.AppendUint16(append(out, packArray16), uint16(length))
	}
	return binary.BigEndian.AppendUint32(append(out, packArray32), uint32(length))
}

func appendText(out []byte, text string) []byte {
	switch length := len(text); {
	case length < 32:
		out = append(out, packShortString+byte(length))
	case length <= math.MaxUint8:
		out = append(out, packString8, byte(length))
	case length <= math.MaxUint16:
		out = binary.BigEndian.AppendUint16(append(out, packString16), uint16(length))
	default:
		out = binary.BigEndian.AppendUint32(append(out, packString32), uint32(length))
	}
	return append(out, text...)
}

// appendInteger uses the shortest form.
func appendInteger(out []byte, value int64) []byte {
	switch {
	case value > math.MaxUint32:
		return binary.BigEndian.AppendUint64(append(out, packUint64), uint64(value))
	case value > math.MaxUint16:
		return binary.BigEndian.AppendUint32(append(out, packUint32), uint32(value))
	case value > math.MaxUint8:
		return binary.BigEndian.AppendUint16(append(out, packUint16), uint16(value))
	case value > math.MaxInt8:
		return append(out, packUint8, byte(value))
	case value >= -32:
		return append(out, byte(value))
	case value >= math.MinInt8:
		return append(out, packInt8, byte(value))
	case value >= math.MinInt16:
		return binary.BigEndian.AppendUint16(append(out, packInt16), uint16(value))
	case value >= math.MinInt32:
		return binary.BigEndian.AppendUint32(append(out, packInt32), uint32(value))
	}
	return binary.BigEndian.AppendUint64(append(out, packInt64), uint64(value))
}

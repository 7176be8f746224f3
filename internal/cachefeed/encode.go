package cachefeed

import "github.com/tinylib/msgp/msgp"

var (
	kindNames   = [...]string{Stored: storedName, Removed: removedName, Cleared: clearedName}
	mediumNames = [...]string{Device: deviceName, Host: hostName, Elsewhere: elsewhereName}
)

// AppendBatch encodes a batch as a worker does, byte for byte.
func AppendBatch(out []byte, batch Batch, encoding Encoding) []byte {
	out = msgp.AppendFloat64(appendArray(out, 3), batch.UnixSeconds)
	out = appendArray(out, len(batch.Events))
	for i := range batch.Events {
		out = appendEvent(out, &batch.Events[i], encoding)
	}
	if !batch.HasRank {
		return msgp.AppendNil(out)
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
				out = msgp.AppendString(msgp.AppendMapHeader(out, 1), key)
			}
			out = appendField(out, event, key)
		}
		return out
	}
	if event.Kind == Stored && event.Adapter != "" {
		keys = append(keys, adapterKey)
	}
	out = msgp.AppendMapHeader(out, uint32(len(keys)))
	for _, key := range keys {
		out = appendField(msgp.AppendString(out, key), event, key)
	}
	return out
}

func appendField(out []byte, event *Event, key string) []byte {
	switch key {
	case typeKey:
		return msgp.AppendString(out, kindNames[event.Kind])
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
		return msgp.AppendString(out, mediumNames[event.Medium])
	case saltKey:
		return msgp.AppendString(out, event.Salt)
	case adapterKey:
		return msgp.AppendString(out, event.Adapter)
	}
	return msgp.AppendNil(out)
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

func appendArray(out []byte, length int) []byte { return msgp.AppendArrayHeader(out, uint32(length)) }

// appendInteger uses the shortest form, as Python does. msgp.AppendInt64 never picks an unsigned one.
func appendInteger(out []byte, value int64) []byte {
	if value < 0 {
		return msgp.AppendInt64(out, value)
	}
	return msgp.AppendUint64(out, uint64(value))
}

package prompt

import "github.com/warmpath/warmpath/internal/prompt/pyjson"

// The memory that it takes to make a chat of parsed fields, and a template's input of the chat.
const (
	bytesPerItem  = 1536
	bytesPerValue = 128
	// Parts are joined into a message, and messages into one, each time by a copy.
	copiesOfText = 3
)

// A weight measures parsed fields.
type weight struct {
	items     int // what may become a message, a part, a tool call, a tool or a variable
	values    int
	textBytes int // without media, which are only hashed
}

func (w *weight) bytes() int {
	return w.items*bytesPerItem + w.values*bytesPerValue + w.textBytes*copiesOfText
}

func (w *weight) addField(v *pyjson.Value) {
	w.items += len(v.Members())
	w.addList(v, true)
}

// addList counts the elements of a list as items, and those of the lists that
// they have as members. inContent says that no template is shown them as they are.
func (w *weight) addList(list *pyjson.Value, inContent bool) {
	if list.Kind != pyjson.Array {
		w.addValue(list)
		return
	}
	w.items += len(list.Items)
	for i := range list.Items {
		item := &list.Items[i]
		if item.Kind != pyjson.Object {
			w.addValue(item)
			continue
		}
		for j := range item.Items {
			member := &item.Items[j]
			if !inContent || !holdsMedium(item, member.Key) {
				w.addList(member, inContent && (member.Key == "content" || member.Key == "output"))
			}
		}
	}
}

func (w *weight) addValue(v *pyjson.Value) {
	w.values++
	w.textBytes += len(v.Key) + len(v.Text)
	for i := range v.Items {
		w.addValue(&v.Items[i])
	}
}

func holdsMedium(part *pyjson.Value, key string) bool {
	switch key {
	case "image_url", "video_url", "audio_url", "input_audio", "file", "file_data":
		return true
	case "source":
		return part.Get("type").Str() != "search_result"
	}
	return false
}

package prompt

import (
	"bytes"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// SkimForm finds the model in a multipart form. Package mime/multipart would not tell where it lies.
func SkimForm(body []byte) Request {
	const maxBoundaryBytes = len("--") + 70
	request := Request{Batch: 1}
	boundary, _, _ := bytes.Cut(body, []byte("\r\n"))
	if !bytes.HasPrefix(boundary, []byte("--")) || len(boundary) > maxBoundaryBytes {
		return request
	}
	delimiter, end := append([]byte("\r\n"), boundary...), 0
	var model pyjson.Span
	for part := range bytes.SplitSeq(body, delimiter) {
		end += len(part)
		if headers, value, _ := bytes.Cut(part, []byte("\r\n\r\n")); value != nil && bytes.Contains(headers, []byte(` name="model"`)) {
			model = pyjson.Span{Start: end - len(value), End: end}
		}
		end += len(delimiter)
	}
	request.Model, request.Directions.ModelAt = string(body[model.Start:min(model.End, model.Start+maxNameBytes)]), model
	return request
}

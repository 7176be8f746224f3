package prompt

import (
	"bytes"
	"mime/multipart"
	"strings"
	"testing"
)

func FuzzSkimForm(f *testing.F) {
	f.Add("whisper", "RIFF\r\n\r\n name=\"model\"\r\n\r\nother")
	f.Add("", "--cut\r\n--cut")
	f.Fuzz(func(t *testing.T, model, audio string) {
		SkimForm([]byte(audio))
		var body bytes.Buffer
		form := multipart.NewWriter(&body)
		_ = form.WriteField("model", model)
		file, _ := form.CreateFormFile("file", "model")
		_, _ = file.Write([]byte(audio))
		_ = form.Close()
		got := SkimForm(body.Bytes())
		if at := got.Directions.ModelAt; body.String()[at.Start:at.End] != model || !strings.HasPrefix(model, got.Model) || len(got.Model) != min(len(model), maxNameBytes) {
			t.Fatalf("found %q at %v, want %q", got.Model, at, model)
		}
	})
}

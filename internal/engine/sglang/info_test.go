package sglang

import (
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/engine"
)

// describe asks a worker that has the given replies, and answers otherwise with status.
func describe(t *testing.T, replies map[string]string, otherwise int) (*engine.Info, error) {
	t.Helper()
	worker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reply, ok := replies[r.URL.Path]
		if !ok {
			w.WriteHeader(otherwise)
		}
		_, _ = io.WriteString(w, reply)
	}))
	defer worker.Close()
	return Engine{}.Describe(t.Context(), engine.Endpoint{URL: worker.URL})
}

func TestDescribeReadsAnOlderWorker(t *testing.T) {
	info, err := describe(t, map[string]string{
		"/get_server_info": `{"version":"0.5.1","model_path":"old","random_seed":7,"max_total_num_tokens":1000,"dp_size":2,
			"enable_cache_report":false,"chat_template":null,"default_chat_template_kwargs":{"b":{"z":1,"y":2},"a":2},"watchdog":NaN}`,
		"/get_model_info": `{"model_path":"new"}`,
		"/v1/models":      `{"data":[{"id":"adapter"},{"id":"new"}]}`,
	}, http.StatusNotFound)
	want := &engine.Info{
		Engine: Name, Models: []string{"new", "adapter"}, Version: "0.5.1", TokenizerPath: "new", TemplateKwargs: `{"b":{"z":1,"y":2},"a":2}`,
		CapacityTokens: 2000, CacheReport: new(false), OmitsSomeHits: true, Unable: engine.SaltingNative | engine.SaltingMessages | engine.PairingResponses | engine.PairingMessages | engine.PairingExperts,
		Traits: TraitsOfVersion("0.5.1"), PageTokens: 1, Seed: "7", ModelPath: "new", Ranks: 2, LoadUnreadable: true,
		ServerInfo: info.ServerInfo, ModelInfo: `{"model_path":"new"}`,
	}
	if err != nil || !reflect.DeepEqual(info, want) {
		t.Errorf("got %+v, %v; want %+v", info, err, want)
	}
}

func TestDescribeTellsLateMetadataFromWithheld(t *testing.T) {
	for status, withheld := range map[int]bool{401: true, 404: true, 500: false, 503: false} {
		info, err := describe(t, nil, status)
		if (err == nil) != withheld || (withheld && info.Withheld == nil) {
			t.Errorf("status %d: got %+v, %v; want withheld %v", status, info, err, withheld)
		}
	}
}

func TestDescribeNeverQuotesAReply(t *testing.T) {
	_, err := describe(t, map[string]string{"/server_info": `{"api_key":"secret",`}, http.StatusNotFound)
	if err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v; want an error without the key", err)
	}
}

func TestRanksOfDPAttentionCount(t *testing.T) {
	info, err := describe(t, map[string]string{"/server_info": `{"dp_size":1,"attn_dp_size":4,"max_total_num_tokens":100}`}, http.StatusNotFound)
	if err != nil || info.Ranks != 4 || info.CapacityTokens != 400 {
		t.Errorf("got %+v, %v", info, err)
	}
}

func TestAWorkerWithHundredsOfRanksIsRead(t *testing.T) {
	rank := `{"settings":[` + strings.Repeat("1,", 700) + `1]}`
	info, err := describe(t, map[string]string{"/server_info": `{"dp_size":320,"internal_states":[` + strings.Repeat(rank+",", 319) + rank + `]}`}, http.StatusNotFound)
	if err != nil || info.Ranks != 320 {
		t.Errorf("got %v", err)
	}
}

func TestAPageSpansThePartsOfDecodeContextParallelism(t *testing.T) {
	info, err := describe(t, map[string]string{"/server_info": `{"page_size":64,"dcp_size":8}`}, http.StatusNotFound)
	if err != nil || info.PageTokens != 512 {
		t.Errorf("got %+v, %v; want pages of 512 tokens", info, err)
	}
}

func TestAWorkerThatReadsMediaRendersAsOne(t *testing.T) {
	for reply, want := range map[string]bool{`{"has_image_understanding":true}`: true, `{"has_audio_understanding":true}`: true, `{"has_image_understanding":false}`: false} {
		info, err := describe(t, map[string]string{"/server_info": `{}`, "/model_info": reply}, http.StatusNotFound)
		if err != nil || info.Traits.Multimodal != want {
			t.Errorf("%s: got %+v, %v", reply, info, err)
		}
	}
}

package sglang

import (
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
)

// describe asks a worker that has the given replies, and answers otherwise with status.
func describe(t *testing.T, replies map[string]string, otherwise int) (*Info, error) {
	t.Helper()
	worker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reply, ok := replies[r.URL.Path]
		if !ok {
			w.WriteHeader(otherwise)
		}
		_, _ = io.WriteString(w, reply)
	}))
	defer worker.Close()
	return Client{URL: worker.URL}.Describe(t.Context())
}

func TestDescribeReadsAnOlderWorker(t *testing.T) {
	info, err := describe(t, map[string]string{
		"/get_server_info": `{"version":"0.5.1","model_path":"old","random_seed":7,"max_total_num_tokens":1000,"dp_size":2,
			"enable_cache_report":false,"chat_template":null,"default_chat_template_kwargs":{"b":1,"a":2},"watchdog":NaN}`,
		"/get_model_info": `{"model_path":"new"}`,
		"/v1/models":      `{"data":[{"id":"adapter"},{"id":"new"}]}`,
	}, http.StatusNotFound)
	want := &Info{
		Models: []string{"new", "adapter"}, Version: "0.5.1", TokenizerPath: "new", TemplateKwargs: `{"b":1,"a":2}`,
		CapacityTokens: 2000, CacheReport: new(false), OmitsSomeHits: true, Unable: Salting, randomSeed: "7", modelPath: "new", Ranks: 2, LoadUnreadable: true,
		ServerInfo: info.ServerInfo, ModelInfo: []byte(`{"model_path":"new"}`),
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

func TestRestartedSince(t *testing.T) {
	tests := []struct {
		name             string
		earlier, later   Info
		restarted, known bool
	}{
		{"a new seed", Info{randomSeed: "1"}, Info{randomSeed: "2"}, true, true},
		{"a fixed seed and a new start", Info{randomSeed: "1", startTime: "5"}, Info{randomSeed: "1", startTime: "6"}, true, true},
		{"a start time that was missed once", Info{randomSeed: "1", startTime: "5"}, Info{randomSeed: "1"}, false, false},
		{"a seed that may be fixed", Info{randomSeed: "1"}, Info{randomSeed: "1"}, false, false},
		{"the same start", Info{startTime: "5"}, Info{startTime: "5"}, false, true},
		{"nothing to go by", Info{}, Info{randomSeed: "1"}, false, false},
	}
	for _, test := range tests {
		if restarted, known := test.later.RestartedSince(&test.earlier); restarted != test.restarted || known != test.known {
			t.Errorf("%s: got %v, %v; want %v, %v", test.name, restarted, known, test.restarted, test.known)
		}
	}
}

func TestRanksOfDPAttentionCount(t *testing.T) {
	info, err := describe(t, map[string]string{"/server_info": `{"dp_size":1,"attn_dp_size":4,"max_total_num_tokens":100}`}, http.StatusNotFound)
	if err != nil || info.Ranks != 4 || info.CapacityTokens != 400 {
		t.Errorf("got %+v, %v", info, err)
	}
}

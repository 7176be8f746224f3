package worker

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestInfoRoutes(t *testing.T) {
	s := serve(t, Options{ModelName: "m"})
	for _, path := range []string{"/health", "/health_generate", "/ready"} {
		if status, _ := s.call(path, ""); status != http.StatusOK {
			t.Errorf("%s: status %d", path, status)
		}
	}
	expect(t, s.json("/v1/models", ""), `data.0.id="m"`, `data.0.max_model_len=131072`)
	for _, prefix := range []string{"/", "/get_"} {
		expect(t, s.json(prefix+"server_info", ""), `version="1.0.1"`, `max_total_num_tokens=307000`, `enable_cache_report=true`, `dp_size=1`)
		info := s.json(prefix+"model_info", "")
		expect(t, info, `served_model_name="m"`, `is_generation=true`)
		if _, err := os.Stat(filepath.Join(info.Text("tokenizer_path"), "tokenizer.json")); err != nil {
			t.Error(err)
		}
	}
	expect(t, s.json("/tokenize", chat(``)), `count=10`)
	expect(t, s.json("/v1/tokenize", `{"prompt":""}`), `tokens=[]`, `count=0`)
}

func TestRenderGivesEachChatItsTokens(t *testing.T) {
	s := serve(t, Options{})
	for i := range 60 { // each twice, and more than are remembered
		body := `{"messages":[{"role":"user","content":"` + strings.Repeat("air ", i/2) + `"}]}`
		got, want := s.json(chatPath+"/render", body).Get("token_ids"), s.json("/tokenize", body).Get("tokens")
		if got != want {
			t.Fatalf("%s was rendered as %s, want %s", body, got, want)
		}
	}
}

func TestLoadsFollowTheEngine(t *testing.T) {
	s := serve(t, Options{Speed: 10})
	leave := s.hold(generatePath, endless)
	s.awaitLoad("a throughput", func(load value) bool {
		// A step takes at least 12 ms of the model's time, whatever the speed.
		throughput := load.Float("gen_throughput")
		return throughput > 70 && throughput < 85 && load.Int("num_used_tokens") > throughputSteps && load.Float("token_usage") > 0
	})
	expect(t, s.json("/get_load", ""), `0.num_reqs=1`, `0.num_waiting_reqs=0`)
	if status, _ := s.call("/flush_cache", ""); status != http.StatusBadRequest {
		t.Errorf("a flush under load got status %d", status)
	}
	leave()
	s.awaitRequests(0, 0)
	expect(t, s.json("/v1/loads", ""), `loads.0.gen_throughput=0`, `loads.0.num_total_tokens=0`)
	expect(t, s.json("/get_load", ""), `0.num_reqs=0`, `0.num_tokens=0`)
}

func TestFlushEmptiesTheCache(t *testing.T) {
	s := serve(t, Options{})
	s.json(chatPath, chat(``))
	if status, reply := s.call("/flush_cache", "{}"); status != http.StatusOK {
		t.Fatalf("status %d: %s", status, reply)
	}
	expect(t, s.json(chatPath, chat(``)), `usage.prompt_tokens_details.cached_tokens=0`)
}

func TestMetricsFollowTheEngine(t *testing.T) {
	s := serve(t, Options{ModelName: `a"b`, Speed: 10})
	s.json(chatPath, chat(`,"max_tokens":3`))
	s.json(chatPath, chat(`,"max_tokens":3`))
	s.hold(generatePath, endless)
	s.awaitRequests(1, 0)
	_, page := s.call("/metrics", "")
	for name, value := range map[string]string{
		"num_running_reqs": "1", "num_queue_reqs": "0", "max_total_num_tokens": "307000",
		"num_requests_total": "2", "prompt_tokens_total": "20", "cached_tokens_total": "9", "generation_tokens_total": "6",
	} {
		if line := "\nsglang:" + name + `{model_name="a\"b"} ` + value + "\n"; !strings.Contains(page, line) {
			t.Errorf("no %q in:\n%s", line, page)
		}
	}
}

package doctor_test

import (
	"encoding/json"
	"testing"

	"github.com/warmpath/warmpath/internal/doctor"
	"github.com/warmpath/warmpath/internal/lab/workertest"
)

func TestTheWorkerThatTakesLessIsNamedWithItsPeer(t *testing.T) {
	tests := []struct {
		name        string
		less, more  object
		inModelInfo bool
		detail, fix string
	}{
		{name: "a smaller pool", less: object{"max_req_input_len": 8186}, more: object{"max_req_input_len": 32762},
			detail: "max_req_input_len is 8186, but 32762 on ", fix: "--max-total-tokens"},
		{name: "a pool that truncates", less: object{"max_req_input_len": 8186, "allow_auto_truncate": true}, more: object{"max_req_input_len": 32762},
			detail: "max_req_input_len is 8186, but 32762 on ", fix: "--max-total-tokens"},
		{name: "a shorter context", less: object{"context_length": 4096}, more: object{"context_length": 16384},
			detail: "context_length is 4096, but 16384 on ", fix: "--context-length"},
		{name: "no images", less: object{"has_image_understanding": false}, more: object{"has_image_understanding": true}, inModelInfo: true,
			detail: "takes no images, but ", fix: "--model-path"},
		{name: "no audio", less: object{"has_audio_understanding": false}, more: object{"has_audio_understanding": true}, inModelInfo: true,
			detail: "takes no audio, but ", fix: "--model-path"},
		{name: "no store", less: object{"enable_response_store": false}, more: object{"enable_response_store": true},
			detail: "takes no stored responses, but ", fix: "--enable-response-store"},
		{name: "no LoRA", less: object{"enable_lora": nil}, more: object{"enable_lora": true},
			detail: "takes no LoRA adapters, but ", fix: "--enable-lora"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			r := newRig(t)
			// Being first and in the majority does not excuse them.
			for _, settings := range []object{test.less, test.less, test.more} {
				if test.inModelInfo {
					text, _ := json.Marshal(settings) // of plain values
					r.add(workertest.Options{}).Override(workertest.Text(string(text)), "/model_info")
				} else {
					r.add(workertest.Options{Info: settings})
				}
			}
			report := r.run()
			for _, less := range report.Workers[:2] {
				requireFailures(t, less, want{"limits": test.fix})
				requireResult(t, less, "limits", doctor.Failed, test.detail+report.Workers[2].URL)
			}
			requireFailures(t, report.Workers[2], nil)
		})
	}
}

func TestLimitsThatCannotBeComparedAreNoFault(t *testing.T) {
	for name, pair := range map[string][2]object{
		"the model's own context":    {{"context_length": nil, "max_req_input_len": 8186}, {"context_length": 8192, "max_req_input_len": 8186}},
		"a release without the flag": {{}, {"enable_response_store": true}},
		"two ways to say no":         {{"enable_lora": nil}, {"enable_lora": false}},
		"another role":               {{"disaggregation_mode": "prefill", "max_req_input_len": 8186}, {"disaggregation_mode": "decode", "max_req_input_len": 32762}},
	} {
		r := newRig(t)
		r.add(workertest.Options{Info: pair[0]})
		r.add(workertest.Options{Info: pair[1]})
		if report := r.run(); report.Failed > 0 {
			t.Errorf("%s: %+v", name, report)
		}
	}
}

func TestGenerationAndEmbeddingUnderOneNameAreFound(t *testing.T) {
	for _, test := range []struct {
		embeds []bool
		odd    int
		detail string
	}{
		{[]bool{true, false, false}, 0, "serves embeddings, but"},
		{[]bool{true, false}, 1, "serves generation, but"},
	} {
		r := newRig(t)
		for _, embeds := range test.embeds {
			r.add(workertest.Options{Info: object{"is_embedding": embeds}})
		}
		report := r.run()
		requireFailures(t, report.Workers[test.odd], want{"limits": "--is-embedding"})
		requireResult(t, report.Workers[test.odd], "limits", doctor.Failed, test.detail)
		if report.Failed != 1 {
			t.Errorf("others fail too: %+v", report)
		}
	}
}

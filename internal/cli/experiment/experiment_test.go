package experiment

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestGroupsAndSettingsAreSentAndShown(t *testing.T) {
	const groups = `{"id":"a1","label":"version","control":"old","candidate":"new","candidate_share":0.1,`
	for _, test := range []struct{ args, sent, reply, shown string }{
		{
			"start --label version --control old --candidate new --candidate-share 0.1",
			`{"candidate":"new","candidate_share":0.1,"control":"old","label":"version"}`,
			groups + `"current":{"phase":"washout","pair":1}}`,
			"candidate new with 10% of the sessions, by version; 0 periods of 0 s, each with a washout of 0 s.\nPair 1: both groups are serving",
		},
		{"promote a1", `{"policy":""}`, groups + `"promotion":{"policy":"new","replaces":"old"}}`, "took old's share of the split"},
		{
			"promote a1 --policy candidate", `{"policy":"candidate"}`,
			`{"promotion":{"policy":"cache_aware:max_hold_secs=0","replaces":"cache_aware"}}`, "set --policy cache_aware --max-hold-secs=0 to keep it",
		},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if sent, _ := io.ReadAll(r.Body); strings.TrimSpace(string(sent)) != test.sent {
				t.Errorf("%s sent %s, want %s", test.args, sent, test.sent)
			}
			_, _ = io.WriteString(w, test.reply)
		}))
		var out strings.Builder
		if err := Run(t.Context(), strings.Fields(test.args+" --url "+server.URL), nil, &out, &out); err != nil || !strings.Contains(out.String(), test.shown) {
			t.Errorf("%s: got %v and\n%s\nwant %q", test.args, err, &out, test.shown)
		}
		server.Close()
	}
}

package diagnosis

import (
	"math/rand/v2"
	"net/http"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/warmpath/warmpath/internal/index"
	"github.com/warmpath/warmpath/internal/observe/record"
	"github.com/warmpath/warmpath/internal/prompt/blockkey"
)

func TestACondensedSketchGivesTheSameDiagnosis(t *testing.T) {
	random, document := rand.New(rand.NewPCG(1, 2)), make([]uint32, 20_000)
	for i := range document {
		document[i] = random.Uint32N(50_000)
	}
	whole, condensed := &Analyzer{Offline: true}, &Analyzer{Offline: true}
	for i := range 40 {
		ids, now := slices.Clone(document), epoch.Add(time.Duration(i)*time.Second)
		for at := 12_000; at < 12_008; at++ {
			ids[at] = random.Uint32N(50_000) // a value deep in the prompt
		}
		request := func() *record.Request {
			sketch := &record.Sketch{Bytes: 4 * len(ids), Tokens: len(ids), Keys: index.KeysOf(index.FromTokens(nil, ids)), Digest: record.NewDigest(blockkey.Bytes(ids), false)}
			return &record.Request{Arrived: now, Model: "m", Status: http.StatusOK, Attempts: []record.Attempt{{}}, PromptTokens: len(ids), Sketch: sketch}
		}
		whole.Observe(request())
		early := request()
		condensed.Condense(early, now)
		if early.Sketch.Digest != nil {
			t.Fatal("the digest is still held")
		}
		condensed.Observe(early)
	}
	now := epoch.Add(time.Minute)
	got, want := condensed.Diagnose(now, nil), whole.Diagnose(now, nil)
	if len(want.Findings) == 0 || !reflect.DeepEqual(got, want) {
		t.Errorf("condensed: %+v\nwhole, which should find the value: %+v", got, want)
	}
}

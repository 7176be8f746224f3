package cachefeed

import (
	"bytes"
	"encoding/hex"
	"math"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func recordedBatches(t testing.TB) map[string][]byte {
	t.Helper()
	text, err := os.ReadFile("testdata/batches.txt")
	if err != nil {
		t.Fatal(err)
	}
	batches := map[string][]byte{}
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); fields[0] != "#" {
			batches[fields[0]], err = hex.DecodeString(fields[1])
			if err != nil {
				t.Fatal(err)
			}
		}
	}
	return batches
}

func TestRecordedBatches(t *testing.T) {
	plain := Event{Kind: Stored, Hashes: []int64{3817746824117602890, -4216701448867210342}, Tokens: []uint32{1, 200, 40000, 151643}, PageTokens: 2}
	salted, paired := plain, plain
	salted.Parent, salted.HasParent, salted.Salt = -7, true, "t"
	adapted := salted
	adapted.Medium, adapted.Adapter = Host, "sql"
	paired.Paired, paired.Following = true, 9
	removed, cleared := Event{Kind: Removed, Medium: Host, Hashes: []int64{5, -300}}, Event{Kind: Cleared}

	recorded := recordedBatches(t)
	for _, test := range []struct {
		name string
		want Batch
		// exactIn is the encoding, if any, in which AppendBatch gives the same bytes.
		exactIn []Encoding
	}{
		{"stored", Batch{1.5, []Event{plain}, 0, true}, []Encoding{Maps}},
		{"salted", Batch{1.5, []Event{adapted}, 3, true}, []Encoding{Maps}},
		{"eagle", Batch{1.5, []Event{paired}, 0, false}, []Encoding{Maps}},
		{"removed", Batch{1.5, []Event{removed, cleared}, 0, true}, []Encoding{Maps}},
		{"extra", Batch{1.5, []Event{plain, {Kind: Removed, Medium: Elsewhere, Hashes: []int64{5}}}, 0, true}, nil},
		{"arrays", Batch{1.5, []Event{salted, removed, cleared}, 0, true}, []Encoding{Arrays}},
		{"oldest", Batch{1.5, []Event{plain, {Kind: Removed, Hashes: []int64{5}}}, 0, false}, nil},
		{"vllm", Batch{1.5, []Event{
			{Kind: Stored, Group: 1, Hashes: []int64{-2, 7}, Tokens: []uint32{1, 2, foreignToken, 4}, PageTokens: 2, Salt: "t"},
			{Kind: Stored, Medium: Host, Group: 1, Hashes: []int64{0x18191a1b1c1d1e1f}},
			{Kind: Removed, Group: 1, Hashes: []int64{7}},
		}, 0, true}, nil},
		{"future", Batch{2, []Event{{Kind: Removed, Hashes: []int64{-1}}, cleared}, 0, false}, nil},
	} {
		payload := recorded[test.name]
		if got, err := Decode(payload); err != nil || !reflect.DeepEqual(got, test.want) {
			t.Errorf("%s = %+v, %v; want %+v", test.name, got, err, test.want)
		}
		for _, encoding := range test.exactIn {
			if got := AppendBatch(nil, test.want, encoding); !bytes.Equal(got, payload) {
				t.Errorf("%s is spelled %x, want %x", test.name, got, payload)
			}
		}
		for cut := range payload {
			if _, err := Decode(payload[:cut]); err == nil {
				t.Errorf("%s was read from its first %d bytes", test.name, cut)
			}
		}
	}
}

func TestBadBatchesAreNamed(t *testing.T) {
	const oneEvent = "\x92\x00\x91"
	for _, test := range []struct{ payload, want string }{
		{`{"ts":1}`, "where an array belongs"},
		{"\x91\x00", "lacks"},
		{"\x92\x00\x90\x00", "follow its end"},
		{"\x93\x00\x90\xff", "rank is -1"},
		{"\x92\x00\xdd\xff\xff\xff\xff", "cut short"},
		{"\x92\x00\xdd\x00\x20\x00\x01" + strings.Repeat("\x00", maxEvents+1), "the most is"},
		{oneEvent + "\x80", "no type"},
		{oneEvent + "\x90", "no type"},
		{oneEvent + "\x92\xacBlockRemoved\x91\xa1x", "where an integer belongs"},
		{oneEvent + "\x95\xabBlockStored\x92\x01\x02\xc0\x93\x01\x02\x03\x02", "3 tokens as 2 pages of 2"},
		{oneEvent + "\x95\xabBlockStored\x91\x01\xc0\x91\x91\x01\x01", "pair"},
		{oneEvent + "\x92\xa3New" + strings.Repeat("\x91", 1<<16), "cut short"},
	} {
		if _, err := Decode([]byte(test.payload)); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%.40q: %v, want a mention of %q", test.payload, err, test.want)
		}
	}
}

func TestEveryNumberAndLengthComesBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		event := Event{
			Kind: Stored, PageTokens: rapid.IntRange(1, 3).Draw(t, "page"), HasParent: true,
			Parent: rapid.Int64().Draw(t, "parent"),
			Hashes: rapid.SliceOfN(rapid.Int64(), 1, 20).Draw(t, "hashes"),
			Salt:   strings.Repeat("s", rapid.SampledFrom([]int{0, 31, 32, 255, 256, 1 << 16}).Draw(t, "salt")),
		}
		tokens := len(event.Hashes) * event.PageTokens
		event.Tokens = rapid.SliceOfN(rapid.Uint32(), tokens, tokens).Draw(t, "tokens")
		for _, encoding := range []Encoding{Maps, Arrays} {
			if got, err := Decode(AppendBatch(nil, Batch{Events: []Event{event}}, encoding)); err != nil || !reflect.DeepEqual(got.Events, []Event{event}) {
				t.Fatalf("%+v came back as %+v, %v", event, got, err)
			}
		}
	})
}

// The figures come from SGLang 1.0.1's own functions.
func TestHashesAreSGLangs(t *testing.T) {
	counting := make([]uint32, 257)
	for i := range counting {
		counting[i] = uint32(i)
	}
	scoped := []int64{-4216701448867210342}
	ScopeToAdapter(scoped, "key")
	for name, test := range map[string]struct{ got, want []int64 }{
		"pages of 2":   {PageHashes("", counting[1:5], 2), []int64{3817746824117602890, -4216701448867210342}},
		"pages of 1":   {PageHashes("", []uint32{151643, 0, 70000}, 1), []int64{8506007027391889034, 5800503721058122265, -4098415455303422888}},
		"pages of 128": {PageHashes("", counting, 128), []int64{1926214555487642560, -7508187722271170555}},
		"a salt":       {PageHashes("tenant-é", counting[1:5], 2), []int64{-137318711081987315, -1702902943249008224}},
		"an adapter":   {scoped, []int64{-107464895052126684}},
	} {
		if !slices.Equal(test.got, test.want) {
			t.Errorf("with %s: %v, want %v", name, test.got, test.want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, payload := range recordedBatches(f) {
		f.Add(payload)
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		batch, err := Decode(payload)
		if err != nil || math.IsNaN(batch.UnixSeconds) {
			return
		}
		for _, event := range batch.Events {
			if event.Kind == Stored && (len(event.Tokens) == 0 && event.Medium != Host || len(event.Tokens) != event.PageTokens*len(event.Hashes)) {
				t.Fatalf("let %+v through", event)
			}
		}
		encoded := AppendBatch(nil, batch, Maps)
		if again, err := Decode(encoded); err != nil || !bytes.Equal(AppendBatch(nil, again, Maps), encoded) {
			t.Fatalf("%+v came back as %+v, %v", batch, again, err)
		}
	})
}

func BenchmarkDecode(b *testing.B) {
	tokens := make([]uint32, 1<<16)
	for i := range tokens {
		tokens[i] = uint32(i) * 2654435761 % 150_000
	}
	whole := func(pageTokens int) []Event {
		return []Event{{Kind: Stored, Hashes: PageHashes("", tokens, pageTokens), Tokens: tokens, PageTokens: pageTokens}}
	}
	var eventPerPage []Event
	for i, hash := range PageHashes("", tokens, 1) {
		eventPerPage = append(eventPerPage, Event{Kind: Stored, Hashes: []int64{hash}, Parent: hash, HasParent: true, Tokens: tokens[i:][:1], PageTokens: 1})
	}
	for name, payload := range map[string][]byte{
		"pages_of_1":     AppendBatch(nil, Batch{Events: whole(1)}, Maps),
		"pages_of_64":    AppendBatch(nil, Batch{Events: whole(64)}, Maps),
		"event_per_page": AppendBatch(nil, Batch{Events: eventPerPage}, Arrays),
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := Decode(payload); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(tokens)), "ns/token")
		})
	}
}

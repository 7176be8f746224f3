package split

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

// A site is one router's fleet and link. Its workers are in the groups a and b.
type site struct {
	*Manager
	inForce Split
	sent    *[][]byte
}

func (s *site) SetSplit(split Split) { s.inForce = split }
func (s *site) Groups(Split) Census {
	return Census{Workers: map[string]int{"a": 1, "b": 1}, Healthy: map[string]int{"a": 1, "b": 1}}
}
func (s *site) Broadcast(_ string, payload []byte)  { *s.sent = append(*s.sent, payload) }
func (s *site) Listen(string, func(string, []byte)) {}

func start(dir string, configured Split) *site {
	s := &site{sent: new([][]byte)}
	s.Manager = NewManager(Options{Fleet: s, Bus: s, StateDir: dir, Configured: configured, Logger: slog.New(slog.DiscardHandler)})
	return s
}

func (s *site) require(t *testing.T, want Split, source, warning string) {
	t.Helper()
	r := s.report()
	if warnings := strings.Join(r.Warnings, "\n"); !s.inForce.Equal(want) || r.Source != source || !strings.Contains(warnings, warning) || warning == "" && warnings != "" {
		t.Fatalf("got %v from %s with %q, want %v from %s with %q", s.inForce, r.Source, warnings, want, source, warning)
	}
}

func (s *site) set(t rapid.TB, split Split) {
	t.Helper()
	if err := s.Set(split); err != nil {
		t.Fatal(err)
	}
}

func TestASetSplitLastsUntilTheConfiguredOneChanges(t *testing.T) {
	dir, configured, set := t.TempDir(), byVersion(9, 1), byVersion(5, 5)
	s := start(dir, configured)
	s.require(t, configured, FromConfiguration, "")
	s.set(t, set)
	s.Configure(configured.Clone())
	s.require(t, set, FromAPI, "")
	start(dir, configured).require(t, set, FromAPI, "")
	start(dir, Split{}).require(t, Split{}, FromNone, "")

	s.Configure(Split{})
	s.Configure(configured)
	s.require(t, configured, FromConfiguration, "")
	s.share()
	start(dir, configured).require(t, configured, FromConfiguration, "")

	s.set(t, set)
	s.set(t, Split{})
	start(dir, configured).require(t, configured, FromConfiguration, "")
}

func TestAnOverrideIsNeitherStoredNorShared(t *testing.T) {
	dir, set, override := t.TempDir(), byVersion(9, 1), byVersion(5, 5)
	s := start(dir, Split{})
	s.Override(&override)
	s.share()
	if files, _ := os.ReadDir(dir); len(files)+len(*s.sent) > 0 {
		t.Errorf("stored %v, and sent %q", files, *s.sent)
	}
	s.set(t, set)
	s.require(t, override, FromExperiment, "afterwards it is version: a=9 b=1")
	s.Override(nil)
	s.require(t, set, FromAPI, "")
}

func TestTroubleWithTheStateFolderIsToldAndMended(t *testing.T) {
	dir, set := filepath.Join(t.TempDir(), "absent"), byVersion(9, 1)
	s := start(dir, Split{})
	s.set(t, set)
	s.require(t, set, FromAPI, "cannot be saved")
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	s.share()
	s.require(t, set, FromAPI, "")

	for contents, cause := range map[string]string{`{"version":2}`: "newer release", `{"vers`: "not used", `{}`: "no version"} {
		if err := os.WriteFile(s.store.path(), []byte(contents), 0o600); err != nil {
			t.Fatal(err)
		}
		s = start(dir, Split{})
		s.require(t, Split{}, FromNone, cause)
		s.set(t, set)
		s.require(t, set, FromAPI, "")
	}
}

func TestAReplicaWithAnotherConfigurationNeitherTakesNorEndsASplit(t *testing.T) {
	updated, behind := start("", Split{}), start("", byVersion(9, 1))
	updated.set(t, byVersion(1, 0))
	behind.receive("", (*updated.sent)[0])
	behind.require(t, byVersion(9, 1), FromConfiguration, "configure all replicas alike")
	behind.Configure(Split{})
	behind.require(t, byVersion(1, 0), FromAPI, "no --state-dir")
}

func TestARollbackBeatsAReplicaWhoseClockIsAhead(t *testing.T) {
	s, ahead := start("", Split{}), decision{}.next(time.Now().Add(time.Hour), byVersion(1, 9), Split{}).encode()
	s.receive("", ahead)
	s.set(t, byVersion(1, 0))
	s.receive("", ahead)
	s.require(t, byVersion(1, 0), FromAPI, "no --state-dir")
}

func TestReplicasAgreeOnTheLatestWhateverIsLostDoubledOrLate(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var sent [][]byte
		var latest Split
		sites := []*site{start("", Split{}), start("", Split{}), start("", Split{})}
		for _, s := range sites {
			s.sent = &sent
		}
		some := rapid.SampledFrom(sites)
		t.Repeat(map[string]func(*rapid.T){
			"set": func(t *rapid.T) {
				latest = rapid.SampledFrom([]Split{{}, byVersion(1, 0), byVersion(9, 1), byVersion(5, 5)}).Draw(t, "split")
				for began := time.Now().UnixNano(); time.Now().UnixNano() == began; { // the clock may be coarse
					continue
				}
				some.Draw(t, "router").set(t, latest)
			},
			"hear": func(t *rapid.T) {
				if len(sent) > 0 {
					some.Draw(t, "router").receive("", sent[rapid.IntRange(0, len(sent)-1).Draw(t, "message")])
				}
			},
		})
		sent = nil
		for _, s := range append(sites, start("", Split{})) {
			for _, other := range sites {
				other.share()
			}
			for _, message := range sent {
				s.receive("", message)
			}
			if !s.inForce.Equal(latest) {
				t.Fatalf("a router has %v, want %v", s.inForce, latest)
			}
		}
	})
}

// tell has each router hear what the others repeat.
func tell(sites ...*site) {
	for _, s := range sites {
		*s.sent = nil
		s.share()
		for _, other := range sites {
			for _, message := range *s.sent {
				other.receive("", message)
			}
		}
	}
}

func TestTheRestartOfAReplicaWithAnotherConfigurationEndsNoSplit(t *testing.T) {
	dir, rollback := t.TempDir(), byVersion(1, 0)
	s := start(t.TempDir(), byVersion(5, 5))
	s.set(t, rollback)
	tell(s, start(dir, byVersion(9, 1)))
	tell(start(dir, byVersion(9, 1)), s)
	s.require(t, rollback, FromAPI, "")
}

func TestASplitEndsWithTheLastReplicaOfItsConfiguration(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before, after := byVersion(9, 1), byVersion(8, 2)
		old, updated := start("", before), start("", after)
		old.set(t, byVersion(0, 1))
		tell(old, updated)
		time.Sleep(time.Minute)
		updated.require(t, after, FromConfiguration, "")

		reverted := start("", before)
		tell(updated, reverted)
		reverted.require(t, before, FromConfiguration, "")
		updated.Configure(before)
		updated.require(t, before, FromConfiguration, "")
	})
}

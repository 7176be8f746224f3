package experiment

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// storedID's file was written in version 1. Later releases must open it as it is.
const storedID = "5eed0000cafe"

func storedText() []byte { return must(os.ReadFile(filepath.Join("testdata", "v1", storedID+".json"))) }

func plant(t *testing.T, dir, id string, text []byte) (path string) {
	t.Helper()
	path = filepath.Join(dir, "experiments", id+".json")
	equal(t, "making the folder", os.MkdirAll(filepath.Dir(path), 0o750), nil)
	equal(t, "writing", os.WriteFile(path, text, 0o600), nil)
	return path
}

// crash copies a folder as it is now, which is all that a killed router would leave.
func crash(t *testing.T, dir string) string {
	synctest.Wait()
	left := t.TempDir()
	equal(t, "copying", os.CopyFS(left, os.DirFS(dir)), nil)
	return left
}

func TestAVersion1FileOpens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(noon.Add(time.Hour)))
		dir := t.TempDir()
		plant(t, dir, storedID, storedText())
		n := startNode(t, Options{StateDir: dir})
		report := n.report(storedID)
		equal(t, "the reason", report.Reason, "The candidate, new, kept 100.0% of requests within the limit, against 80.0% (p = 0.031).")
		equal(t, "the hit rate's difference", report.Differences.HitRate.Difference, 0.25)
		equal(t, "the promoted policy", n.inForce(), "new")
	})
}

// The release before groups wrote this file, as it rolled a candidate back.
func TestAVersion1RollbackOpensAndStaysVersion1(t *testing.T) {
	stored := must(os.ReadFile(filepath.Join("testdata", "v1", "5eed0000f00d.json")))
	r := NewBook("self", testPolicies).restore(must(decodeFile(stored)))
	report := r.snapshot(noon.Add(time.Hour)).report()
	equal(t, "the guardrail", report.Guardrail, "errors")
	equal(t, "its arm", report.GuardrailArm, Candidate)
	equal(t, "pairs measured", report.PairsMeasured, 2)
	equal(t, "the file, written again", string(r.encode()), string(stored))
}

func TestAnExperimentResumesAfterACrash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		first := startNode(t, Options{StateDir: dir})
		id := first.start()
		serve(40, first)
		dir = crash(t, dir)
		second := startNode(t, Options{StateDir: dir})
		for range 80 {
			equal(t, "the policy", second.inForce(), first.inForce())
			serve(1, second)
		}
		report := second.report(id)
		equal(t, "the winner", *report.Winner, "new")
		equal(t, "requests", report.Requests, 12*8)
		contains(t, "warnings", strings.Join(report.Warnings, ""), "restarted")
		second.call(http.MethodPost, id+"/promote", "", http.StatusOK)

		third := startNode(t, Options{StateDir: crash(t, dir)})
		equal(t, "the report after another crash", third.text(id), second.text(id))
		equal(t, "the promoted policy", third.inForce(), "new")
		reconfigured := func() Policies { return Policies{Configured: "old", Known: testPolicies.Known} }
		equal(t, "the override under another --policy", startNode(t, Options{StateDir: crash(t, dir), Policies: reconfigured}).inForce(), "")
	})
}

func TestAnExperimentThatEndedDuringAnOutageSaysWhatItLacks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		n := startNode(t, Options{StateDir: dir})
		id := n.start()
		serve(44, n)
		n.stop()
		time.Sleep(time.Hour)
		n = startNode(t, Options{StateDir: dir})
		report := n.report(id)
		equal(t, "status", report.Status, Finished)
		equal(t, "winner", report.Winner, nil)
		contains(t, "warnings", strings.Join(report.Warnings, ""), "4 of 6 pairs are left out")
		equal(t, "the override", n.inForce(), "")
	})
}

func TestARestartedReplicaCountsNothingTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus, dir := newFakeBus(), t.TempDir()
		a, b := bus.join(t, Options{}), bus.join(t, Options{StateDir: dir})
		id := a.start()
		serve(30, a, b)
		stale := crash(t, dir)
		serve(30, a, b)
		b.stop()
		b = bus.join(t, Options{StateDir: stale})
		serve(60, a, b)
		serve(1)
		equal(t, "requests", b.report(id).Requests, 2*12*8)
		equal(t, "the other's report", a.text(id), b.text(id))
	})
}

func TestUnreadableFilesAreReportedAndKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, good := t.TempDir(), string(storedText())
		files := map[string][2]string{
			"000000000001": {good[:len(good)/2], "it is damaged"},
			"000000000002": {"", "it is damaged"},
			"000000000003": {`{"version":3,"experiment":"other"}`, "a newer release wrote it"},
			"000000000004": {good, "must be named " + storedID},
			"000000000005": {strings.ReplaceAll(good, `"2026-`, `"9999-`), "a time that no clock shows"},
			storedID:       {strings.Replace(good, `"requests":`, `"requests":-`, 1), "do not add up"},
		}
		for id, file := range files {
			plant(t, dir, id, []byte(file[0]))
		}
		n := startNode(t, Options{StateDir: dir})
		for range maxRuns + 2 {
			n.call(http.MethodPost, n.start()+"/stop", "", http.StatusOK)
			time.Sleep(time.Millisecond)
		}
		warnings := decoded[List](n.text("")).Warnings
		n.stop()
		equal(t, "warnings", len(warnings), len(files))
		for id, file := range files {
			contains(t, "warnings", strings.Join(warnings, "\n"), id+".json is left as it is")
			contains(t, "the log", n.logged(), file[1])
			equal(t, id, string(must(os.ReadFile(filepath.Join(dir, "experiments", id+".json")))), file[0])
		}
		equal(t, "files", len(must(filepath.Glob(filepath.Join(dir, "experiments", "*.json")))), maxRuns+len(files))
	})
}

func TestTheStateFolderIsCheckedAtStartUp(t *testing.T) {
	open := func(dir string) (*Manager, error) { return NewManager(new(node).options(Options{StateDir: dir})) }
	dir := filepath.Join(t.TempDir(), "new", "folder")
	first := must(open(dir))
	_, err := open(dir)
	refused(t, err, "in use by another router")
	first.Close()
	must(open(dir)).Close()
	_, err = open(plant(t, dir, storedID, nil))
	refused(t, err, "cannot be written")
}

func TestAFailingDiskStopsNothingAndIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		n := startNode(t, Options{StateDir: dir})
		obstacle := n.manager.saver.store.draftPath()
		equal(t, "blocking the draft", os.Mkdir(obstacle, 0o750), nil)
		id := n.start()
		contains(t, "the report", n.text(id), "cannot be saved")
		equal(t, "an arm is in force", n.inForce() != "", true)
		equal(t, "unblocking it", os.Remove(obstacle), nil)
		serve(6)
		equal(t, "it still warns", strings.Contains(n.text(id), "cannot be saved"), false)
		equal(t, "status after a crash", startNode(t, Options{StateDir: crash(t, dir)}).report(id).Status, Running)
	})
}

// Whatever a file or a message holds, it is refused or gives a report that encodes.
func FuzzFilesAndMessages(f *testing.F) {
	f.Add(storedText())
	groups := NewBook("self", testPolicies)
	groups.Groups = newSplitter(3, 1)
	must(groups.Start(noon, groupSettings(0), 1))
	groups.Observe(&Sample{Arrived: noon.Add(20 * time.Second), Group: "new"})
	f.Add(groups.latest().encode())
	stored := NewBook("self", testPolicies).restore(must(decodeFile(storedText())))
	for _, counts := range stored.byRouter {
		counts.wanted = true
	}
	f.Add(stored.messages(noon)[0])
	f.Fuzz(func(_ *testing.T, text []byte) {
		for _, now := range []time.Time{noon.Add(time.Minute), noon.Add(time.Hour)} {
			book := NewBook("other", testPolicies)
			if stored, err := decodeFile(text); err == nil {
				book.restore(stored).resume(now, stored.Router, true)
			} else if m, err := decodeMessage(text); err == nil {
				book.receive(now, "self", m)
			}
			book.Step(now, func() []Sample { return nil })
			book.Observe(&Sample{Arrived: now})
			book.messages(now, true)
			for _, r := range book.runs {
				mustEncode(r.snapshot(now).report())
				r.encode()
			}
		}
	})
}

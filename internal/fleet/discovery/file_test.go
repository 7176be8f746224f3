package discovery

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func write(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
}

func listing(address string) string { return `{"workers": [{"url": "` + address + `"}]}` }

func followFile(t *testing.T, path string) *recorder {
	t.Helper()
	w := &recorder{}
	source, err := NewFile(path, w.logger())
	must(t, err)
	w.follow(t, source)
	synctest.Wait()
	return w
}

// rereads lets the source read its file a few times.
func rereads() {
	time.Sleep(3 * time.Second)
	synctest.Wait()
}

func TestFileIsFollowedHoweverItIsWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		in := func(name string) string { return filepath.Join(dir, name) }
		path := in("workers.json")
		write(t, path, listing("first:1"))
		w := followFile(t, path)

		// In place, with the same size and time.
		before, err := os.Stat(path)
		must(t, err)
		write(t, path, listing("first:2"))
		must(t, os.Chtimes(path, before.ModTime(), before.ModTime()))
		rereads()

		write(t, in("new"), listing("renamed:1"))
		must(t, os.Rename(in("new"), path))
		rereads()

		// As the kubelet mounts a ConfigMap, and then updates it.
		for _, version := range []string{"v1", "v2"} {
			write(t, in(version+"/workers.json"), listing(version+":1"))
			must(t, os.Symlink(version, in("new")))
			must(t, os.Rename(in("new"), in("..data")))
			if version == "v1" {
				must(t, os.Symlink("..data/workers.json", in("new")))
				must(t, os.Rename(in("new"), path))
			}
			rereads()
		}

		write(t, path, "\n"+listing("v2:1"))
		rereads()
		write(t, path, `{"workers": []}`)
		rereads()
		w.wantHistory(t, "regular first:1", "regular first:2", "regular renamed:1", "regular v1:1", "regular v2:1", "")
		w.wantLogged(t, "level=", 0)
	})
}

func TestNewKeyInAFileIsAChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "workers.json")
		write(t, path, fullManifest)
		w := followFile(t, path)
		write(t, path, strings.Replace(fullManifest, "secret", "secret2", 1))
		rereads()
		if len(w.lists) != 2 || w.lists[1][0].Key != "secret2" {
			t.Errorf("the lists were %+v", w.lists)
		}
		w.wantLogged(t, "kv_connector has no effect", 1)
		w.wantLogged(t, "secret", 0)
	})
}

func TestBrokenFileKeepsTheLastListAndIsLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "workers.json")
		write(t, path, listing("a:1"))
		w := followFile(t, path)
		for _, text := range []string{"", `{"workers": [`} {
			write(t, path, text)
			rereads()
		}
		must(t, os.Remove(path))
		rereads()
		w.wantHistory(t, "regular a:1")
		for _, cause := range []string{path + ":1:1: the file is empty", path + ":1:14: the JSON stops halfway", "no such file"} {
			w.wantLogged(t, cause, 1)
		}

		write(t, path, listing("b:1"))
		rereads()
		w.wantHistory(t, "regular a:1", "regular b:1")
		w.wantLogged(t, "the discovery file is usable", 1)
	})
}

func TestMissingFileIsWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "later", "workers.json")
		w := followFile(t, path)
		rereads()
		w.wantHistory(t)
		w.wantLogged(t, "level=WARN", 1)
		write(t, path, listing("a:1"))
		rereads()
		w.wantHistory(t, "regular a:1")
	})
}

func TestBadFileStopsTheStart(t *testing.T) {
	dir := t.TempDir()
	half, huge, pipe := filepath.Join(dir, "half"), filepath.Join(dir, "huge"), filepath.Join(dir, "pipe")
	write(t, half, "{\n\"workers\": [")
	write(t, huge, "")
	must(t, os.Truncate(huge, maxFileBytes+1))
	must(t, syscall.Mkfifo(pipe, 0o600))
	for path, want := range map[string]string{
		half: ":2:13: the JSON stops halfway",
		huge: ": the discovery file is over 8 MiB",
		pipe: ": the discovery file is a folder, pipe or device",
		dir:  ": the discovery file is a folder, pipe or device",
	} {
		if _, err := NewFile(path, new(recorder).logger()); err == nil || !strings.HasPrefix(err.Error(), path+want) {
			t.Errorf("got %v, want %q", err, path+want)
		}
	}
}

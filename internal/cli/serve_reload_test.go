package cli

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func (p *servingProcess) path(name string) string {
	return filepath.Join(filepath.Dir(p.logPath), name)
}

func (p *servingProcess) write(name, format string, args ...any) (path string) {
	p.t.Helper()
	if err := os.WriteFile(p.path(name), fmt.Appendf(nil, format, args...), 0o600); err != nil {
		p.t.Fatal(err)
	}
	return p.path(name)
}

func (p *servingProcess) read(name string) string {
	text, _ := os.ReadFile(p.path(name))
	return string(text)
}

// reload sends SIGHUP, and returns what was logged until the wanted outcome.
func (p *servingProcess) reload(outcome string) string {
	p.t.Helper()
	before := len(p.log())
	p.signal(syscall.SIGHUP)
	p.await(outcome, func() bool { return strings.Contains(p.log()[before:], outcome) })
	return p.log()[before:]
}

// chatWithKey gives the reply's status, and the worker that --debug-headers names.
func (p *servingProcess) chatWithKey(key string) (status int, worker string) {
	p.t.Helper()
	body := strings.NewReader(`{"model":"m","messages":[{"role":"user","content":"hello"}]}`)
	request, err := http.NewRequest(http.MethodPost, p.url+"/v1/chat/completions", body)
	if err != nil {
		p.t.Fatal(err)
	}
	request.Header.Set("Authorization", "Bearer "+key)
	reply, err := p.client.Do(request)
	if err != nil {
		p.t.Fatal(err)
	}
	defer reply.Body.Close()
	_, _ = io.Copy(io.Discard, reply.Body)
	return reply.StatusCode, reply.Header.Get("X-Warmpath-Worker")
}

func (p *servingProcess) awaitServedBy(worker, key string) {
	p.t.Helper()
	p.await("a reply from "+worker, func() bool {
		status, got := p.chatWithKey(key)
		return status == http.StatusOK && got == worker
	})
}

func TestHangupReloadsWorkersPolicyAndKeys(t *testing.T) {
	t.Parallel()
	p := newServingProcess(t)
	first, second := p.startWorker(), p.startWorker()
	p.start("--debug-headers", "--config", p.write("c.yaml", "worker-urls: [%s]", first)).awaitReady()
	stream := p.chat(true)

	p.write("c.yaml", "worker-urls: [%s]\npolicy: round_robin\napi-key: hunter2\nrequest-timeout-secs: 5", second)
	if log := p.reload("reloaded"); !strings.Contains(log, `until a restart" settings=request-timeout-secs`+"\n") {
		t.Error("the log does not name exactly the setting that needs a restart")
	} else if strings.Count(log, "no effect") != 1 {
		t.Error("the log has more than one warning of it")
	}
	p.awaitServedBy(second, "hunter2")
	if status, _ := p.chatWithKey("other"); status != http.StatusUnauthorized {
		t.Errorf("a wrong key got %d", status)
	}
	p.await("a decision by the new policy", func() bool {
		_, text := p.get(p.metricsURL)
		return strings.Contains(text, `policy="round_robin"`)
	})
	close(p.finishStreams)
	if text, err := stream(); text != heldFirstEvent+heldLastEvents || err != nil {
		t.Errorf("the stream on the removed worker got %q, %v", text, err)
	}

	for file, why := range map[string]string{
		"api-key: hunter3\nworker-urls: [" + first + "]\npolicy: best": "c.yaml:3: policy: ",
		"api-key: *hunter3": "not valid YAML",
		"":                  "has no settings",
	} {
		p.write("c.yaml", "%s", file)
		if log := p.reload("keeping the old settings"); !strings.Contains(log, why) {
			t.Errorf("for %q the log does not say %q", file, why)
		}
		if status, worker := p.chatWithKey("hunter2"); status != http.StatusOK || worker != second {
			t.Errorf("after %q the old key got %d from %q", file, status, worker)
		}
		if status, _ := p.chatWithKey("hunter3"); status != http.StatusUnauthorized {
			t.Errorf("after %q the refused key got %d", file, status)
		}
	}
	if strings.Contains(p.log(), "hunter") {
		t.Error("a key is in the log")
	}
}

// writeCertificate makes cert.pem and key.pem, and returns a pool that trusts only them.
func (p *servingProcess) writeCertificate() *x509.CertPool {
	public, private, keyErr := ed25519.GenerateKey(nil)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	certificate, certificateErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, marshalErr := x509.MarshalPKCS8PrivateKey(private)
	if err := errors.Join(keyErr, certificateErr, marshalErr); err != nil {
		p.t.Fatal(err)
	}
	p.write("cert.pem", "%s", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))
	p.write("key.pem", "%s", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(p.read("cert.pem")))
	return roots
}

func (p *servingProcess) trust(roots *x509.CertPool) {
	p.client.Transport = &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots}}
}

func TestHangupReloadsTheCertificate(t *testing.T) {
	t.Parallel()
	p := newServingProcess(t)
	p.trust(p.writeCertificate())
	p.start("--worker-urls", p.startWorker(), "--tls-cert-path", p.path("cert.pem"), "--tls-key-path", p.path("key.pem")).awaitReady()

	// Halfway through a renewal, the two files do not match.
	oldKey := p.read("key.pem")
	renewed := p.writeCertificate()
	newKey := p.read("key.pem")
	p.write("key.pem", "%s", oldKey)
	p.reload("keeping the old settings")
	if status := p.readiness(); status != http.StatusOK {
		t.Errorf("a client that trusts the old certificate got %d", status)
	}

	p.write("key.pem", "%s", newKey)
	p.reload("reloaded")
	old := p.readiness()
	p.trust(renewed)
	if status := p.readiness(); status != http.StatusOK || old != 0 {
		t.Errorf("trusting the new certificate gave %d, and the old one %d", status, old)
	}
}

func TestHangupReopensTheLogs(t *testing.T) {
	t.Parallel()
	const access, log = "access.jsonl", "new/" + logName
	p := newServingProcess(t)
	p.write(access, "{}\n")
	p.start("--worker-urls", p.startWorker(), "--log-json", "--log-dir", p.path("new"), "--access-log", p.path(access),
		"--config", p.write("c.yaml", "version: 1")).awaitReady()
	chatUntilLogged := func(name string, lines int) {
		p.chat(false)
		p.await("a line in "+name, func() bool { return strings.Count(p.read(name), "\n") == lines })
	}
	chatUntilLogged(access, 2)

	// Where the new file cannot be made, the old one goes on.
	if err := errors.Join(os.Rename(p.path(access), p.path("access.1")), os.Mkdir(p.path(access), 0o700)); err != nil {
		t.Fatal(err)
	}
	if text := p.reload("reloaded"); !strings.Contains(text, "cannot reopen a log") {
		t.Error("the log does not say that a file could not be reopened")
	}
	chatUntilLogged("access.1", 3)

	// A bad settings file does not hold rotation up.
	if err := errors.Join(os.Remove(p.path(access)), os.Rename(p.path(log), p.path("log.1"))); err != nil {
		t.Fatal(err)
	}
	p.write("c.yaml", "version: 2")
	p.reload("keeping the old settings")
	chatUntilLogged(access, 1)
	p.await("the new log file", func() bool { return strings.Contains(p.read(log), "keeping the old settings") })
	if rotated := p.read("log.1"); !strings.Contains(rotated, "listening") || strings.Contains(rotated, "keeping the old settings") {
		t.Errorf("the rotated log holds:\n%s", rotated)
	}
	for line := range strings.Lines(p.log() + p.read("log.1")) {
		if !json.Valid([]byte(line)) {
			t.Errorf("not JSON: %s", line)
		}
	}
}

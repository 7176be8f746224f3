package cli

import (
	"encoding/json"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warmpath/warmpath/internal/cli/command"
	"github.com/warmpath/warmpath/internal/doctor"
	"github.com/warmpath/warmpath/internal/lab/worker"
	"github.com/warmpath/warmpath/internal/lab/workertest"
)

func startSimulatedWorker(t *testing.T, options worker.Options) (url string) {
	t.Helper()
	vocabulary, err := worker.BuiltinVocabulary()
	if err != nil {
		t.Fatal(err)
	}
	options.Vocabulary, options.Speed = vocabulary, worker.MaxSpeed
	w, err := worker.New(options)
	if err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	served := make(chan error, 1)
	go func() { served <- w.Serve(t.Context(), listener) }()
	t.Cleanup(func() {
		if err := errors.Join(<-served, vocabulary.Close()); err != nil {
			t.Error(err)
		}
	})
	return "http://" + listener.Addr().String()
}

func runDoctor(t *testing.T, wantCode int, args ...string) (stdout string) {
	t.Helper()
	var out, errOut strings.Builder
	if code := run(t.Context(), append([]string{"doctor"}, args...), nil, &out, &errOut); code != wantCode {
		t.Fatalf("exit code %d, want %d\n%s%s", code, wantCode, &out, &errOut)
	}
	return out.String()
}

func TestDoctorJudgesSimulatedWorkers(t *testing.T) {
	sound := startSimulatedWorker(t, worker.Options{Events: &worker.EventOptions{Address: "127.0.0.1:0", ReplayAddress: "127.0.0.1:0"}})
	plain, down := startSimulatedWorker(t, worker.Options{NoCacheReport: true}), workertest.Start(t, workertest.Options{Down: true}).URL
	if text := runDoctor(t, 0, "--worker-urls", sound, sound+"/"); !strings.HasSuffix(text, "\n8 passed, 0 failed, 2 skipped\n") {
		t.Errorf("one sound worker, listed twice:\n%s", text)
	}
	if text := runDoctor(t, 0, "--worker-urls", plain); !strings.Contains(text, "--enable-cache-report") || !strings.Contains(text, "--kv-events-config") {
		t.Errorf("a worker with neither flag gets no advice:\n%s", text)
	}
	var report doctor.Report
	if err := json.Unmarshal([]byte(runDoctor(t, command.ExitFailure, "--json", "--worker-urls", sound, down)), &report); err != nil {
		t.Fatal(err)
	}
	if report.Version != 1 || report.Passed != 8 || report.Failed != 1 || report.Workers[1].URL != down {
		t.Errorf("%+v", report)
	}
}

func TestDoctorTakesServesKeyAndAuthorities(t *testing.T) {
	const key = "-a key=of-sorts"
	server := httptest.NewTLSServer(workertest.Start(t, workertest.Options{Key: key}))
	defer server.Close()
	authority := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("WARMPATH_API_KEY", key)
	// This worker names no tokenizer, so the run fails in any case.
	args := []string{"--worker-urls", server.URL, "--ca-cert-paths", authority}
	if text := runDoctor(t, command.ExitFailure, args...); !strings.Contains(text, "ok    key") || strings.Contains(text, key) {
		t.Errorf("with the key in a variable:\n%s", text)
	}
	if text := runDoctor(t, command.ExitFailure, append(args, "--api-key", "wrong")...); !strings.Contains(text, "FAIL  key") {
		t.Errorf("with a flag over the variable:\n%s", text)
	}
}

func TestDoctorReadsOnlyItsOwnVariables(t *testing.T) {
	// serve would refuse this URL as its own, and the metrics port.
	url := startSimulatedWorker(t, worker.Options{})
	t.Setenv("WARMPATH_WORKER_URLS", url)
	t.Setenv("WARMPATH_PORT", url[strings.LastIndex(url, ":")+1:])
	t.Setenv("WARMPATH_PROMETHEUS_PORT", "none")
	if text := runDoctor(t, 0); !strings.Contains(text, url) {
		t.Errorf("the variable's worker was not checked:\n%s", text)
	}
}

func TestDoctorRefusesWrongUsage(t *testing.T) {
	for args, want := range map[string]string{
		"":                                       "--worker-urls is required",
		"--worker-urls w1:30000":                 "write http://w1:30000",
		"--worker-urls http://w --api-key=":      "--api-key is empty",
		"--worker-urls http://w --timeout 0":     "above 0",
		"--worker-urls http://w --concurrency 0": "from 1 to 256",
		"--worker-urls http://w --client-cert-path c.pem":     "give both or neither",
		"--worker-urls http://w --chat-template absent.jinja": "--chat-template",
		"--worker-urls http://w --tokenizer-path ./absent":    "--tokenizer-path",
	} {
		var stderr strings.Builder
		code := run(t.Context(), strings.Fields("doctor "+args), nil, io.Discard, &stderr)
		if code != command.ExitUsage || !strings.Contains(stderr.String(), want) {
			t.Errorf("%s: got exit code %d and %s, want a usage error with %q", args, code, &stderr, want)
		}
	}
	runDoctor(t, command.ExitUsage, "--jsno")
}

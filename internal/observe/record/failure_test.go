package record

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestEveryFailureAndExclusionIsPutInWords(t *testing.T) {
	source, err := os.ReadFile("record.go")
	if err != nil {
		t.Fatal(err)
	}
	codes := regexp.MustCompile(`Failure = "(\w+)"`).FindAllStringSubmatch(string(source), -1)
	if len(codes) != len(failureMeanings) {
		t.Errorf("%d failures have %d meanings", len(codes), len(failureMeanings))
	}
	for _, code := range codes {
		if words := Failure(code[1]).Meaning(); words == "" || strings.Contains(words, "_") {
			t.Errorf("%s means %q", code[1], words)
		}
	}
	for e := NotExcluded + 1; int(e) < len(exclusions); e++ {
		if e.String() == "" || e.Meaning() == "" {
			t.Errorf("exclusion %d has no words", e)
		}
	}
}

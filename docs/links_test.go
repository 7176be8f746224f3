package docs_test

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

var (
	codeBlock   = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan    = regexp.MustCompile("`[^`\n]*`")
	linkTarget  = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#{1,6} +(.*\S)`)
	punctuation = regexp.MustCompile(`[^\pL\pN_ -]`)
)

func TestLinksResolve(t *testing.T) {
	repository := os.DirFS("..")
	pages := []string{"README.md", "CHANGELOG.md"}
	err := fs.WalkDir(repository, "docs", func(name string, _ fs.DirEntry, err error) error {
		if path.Ext(name) == ".md" {
			pages = append(pages, name)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, page := range pages {
		for _, link := range brokenLinks(t, repository, page) {
			t.Errorf("%s links to %s, which does not exist", page, link)
		}
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	files := fstest.MapFS{
		"b.md": {Data: []byte("# 1. Use `--a_b`\n## Twice\n## Twice\n```sh\n# Comment\n```\n")},
		"docs/a.md": {Data: []byte("# Here\n" +
			"[good](#here) [good](../b.md#1-use---a_b) [good](../b.md#twice-1) [good](https://example.com) `f[T](x)`\n" +
			"[bad](b.md) [bad](#there) [bad](../b.md#comment)\n")},
	}
	want := []string{"b.md", "#there", "../b.md#comment"}
	if got := brokenLinks(t, files, "docs/a.md"); !slices.Equal(got, want) {
		t.Errorf("broken links = %q, want %q", got, want)
	}
}

// brokenLinks returns the page's relative links that name no file, or no heading in that file.
func brokenLinks(t *testing.T, files fs.FS, page string) (broken []string) {
	t.Helper()
	text := codeSpan.ReplaceAllString(readProse(t, files, page), "")
	for _, match := range linkTarget.FindAllStringSubmatch(text, -1) {
		link := match[1]
		if strings.Contains(link, "://") {
			continue
		}
		file, anchor, _ := strings.Cut(link, "#")
		target := page
		if file != "" {
			target = path.Join(path.Dir(page), file)
		}
		_, err := fs.Stat(files, target)
		if err != nil || anchor != "" && !anchors(readProse(t, files, target))[anchor] {
			broken = append(broken, link)
		}
	}
	return broken
}

// readProse returns a page without its code blocks, whose comments look like headings.
func readProse(t *testing.T, files fs.FS, page string) string {
	t.Helper()
	data, err := fs.ReadFile(files, page)
	if err != nil {
		t.Fatal(err)
	}
	return codeBlock.ReplaceAllString(string(data), "")
}

// anchors names each heading as GitHub does.
func anchors(text string) map[string]bool {
	found := map[string]bool{}
	for _, match := range heading.FindAllStringSubmatch(text, -1) {
		base := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		name := base
		for n := 1; found[name]; n++ {
			name = fmt.Sprintf("%s-%d", base, n)
		}
		found[name] = true
	}
	return found
}

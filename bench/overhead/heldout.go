package overhead

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// goSource is text that every Go installation has, with a vocabulary as large as real text's.
// Nobody tunes on it, or on the scripts below: whoever does must replace them.
type goSource struct{ lines, comments strings.Builder }

// Tables that a program wrote are no text of a user's.
const generatedMark, maxSourceBytes = "DO NOT EDIT", 200_000

func readGoSource(ctx context.Context) (*goSource, error) {
	root, err := exec.CommandContext(ctx, "go", "env", "GOROOT").Output()
	if err != nil {
		return nil, fmt.Errorf("go env GOROOT: %w", err)
	}
	var s goSource
	err = filepath.WalkDir(filepath.Join(strings.TrimSpace(string(root)), "src"), func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.Contains(path, "testdata") {
			return err
		}
		text, err := os.ReadFile(path)
		if len(text) < maxSourceBytes {
			s.add(string(text))
		}
		return err
	})
	if err == nil && s.comments.Len() == 0 {
		err = errors.New("GOROOT has no source files")
	}
	return &s, err
}

func (s *goSource) add(file string) {
	opening, rest, _ := strings.Cut(file, "\npackage ") // the licence would repeat
	if strings.Contains(opening, generatedMark) {
		return
	}
	s.lines.WriteString(rest)
	for line := range strings.Lines(rest) {
		if comment, found := strings.CutPrefix(strings.TrimSpace(line), "//"); found && strings.HasPrefix(comment, " ") {
			s.comments.WriteString(comment)
		}
	}
}

func (s *goSource) english(random *rand.Rand, size int) string {
	return passages(s.comments.String(), " ", random, size)
}
func (s *goSource) code(random *rand.Rand, size int) string {
	return passages(s.lines.String(), "\n", random, size)
}

// anyLanguage is English three times in four.
func (s *goSource) anyLanguage(random *rand.Rand, size int) string {
	if random.IntN(4) == 0 {
		return otherScripts(random, size)
	}
	return s.english(random, size)
}

// passages joins stretches of a long text, cut at a separator.
func passages(whole, separator string, random *rand.Rand, size int) string {
	const longest = 2000
	var text strings.Builder
	for text.Len() < size {
		_, rest, _ := strings.Cut(whole[random.IntN(len(whole)):], separator)
		end := min(longest, size-text.Len(), len(rest))
		text.WriteString(rest[:end+strings.Index(rest[end:], separator)+1])
	}
	return strings.ToValidUTF8(text.String(), "")
}

// A script lists its commonest syllables first.
type script struct {
	syllables    []string
	longestWord  int
	space, comma string
}

var scripts = []script{
	{strings.Split("的一是不了在人有我他这个们中来上大为和国地到以说时要就出会可也你对生能而子那得于着下自之年过发后作里用道行所然家种事成方多经么去法学如都同现当没动面起看定天分还进好小部其些主样理心本前开但因只从想实", ""), 2, "", "，"},
	{strings.Split("のにはをたがでてとしれさあるいもすからなこうまっ日本人年大国時行見月分後前生間上東京データシステム", ""), 3, "", "、"},
	{strings.Split("이다는의에을하고가지로한서기사은도리자대인어수시를나아정있일적보주전해부그상제국", ""), 3, " ", ", "},
	{strings.Fields("по на ни ст ра но то ко ен ов ро ре ли ва пр ка ть ет ал не ло го та ер во ом ит ны де ми ся ле ча жи ем ый"), 4, " ", ", "},
	{strings.Fields("ال ي م و ن ر ت ب ة ع د س ف ه ك ق أ ح ج ش ط ص خ لا ين ات"), 5, " ", "، "},
	{strings.Fields("क र स न के है में का की ने त प ल म से को ह या ता ब ज रा ना व ग द वा ली हो कि"), 3, " ", "। "},
}

// otherScripts is made-up words with a language's frequencies. A tokenizer
// has fewer of them whole than of real words, so they are the harder case.
func otherScripts(random *rand.Rand, size int) string {
	const vocabulary, wordsPerClause = 100_000, 7
	s, ranks := scripts[random.IntN(len(scripts))], rand.NewZipf(random, 1.05, 2, vocabulary)
	var text strings.Builder
	var seed rand.PCG
	spelling := rand.New(&seed)
	for text.Len() < size {
		seed.Seed(ranks.Uint64(), 0)
		for range 1 + spelling.IntN(s.longestWord) {
			text.WriteString(s.syllables[spelling.IntN(1+spelling.IntN(len(s.syllables)))])
		}
		if random.IntN(wordsPerClause) == 0 {
			text.WriteString(s.comma)
		} else {
			text.WriteString(s.space)
		}
	}
	return text.String()
}

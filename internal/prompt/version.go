package prompt

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
)

// NewestSGLangVersion is the release that an empty version stands for.
const NewestSGLangVersion = "1.0.1"

// A version is an SGLang release as a number that sorts.
type version int

func release(major, minor, patch int) version { return version((major*1000+minor)*1000 + patch) }

// The first releases to render in a new way.
var (
	rewritesFinalAssistant = release(0, 5, 8)
	wrapsTools             = release(0, 5, 9)
	addsDeferLoading       = release(0, 5, 11)
	joinsToolResults       = release(0, 5, 11)
	renamesSchemaTypes     = release(0, 5, 13)
	effortTurnsThinkingOn  = release(0, 5, 16)
	keepsPhase             = release(0, 5, 20)
	keepsPrefix            = release(0, 5, 23)
	keepsToolKeyOrder      = release(0, 5, 23)
	foldsThinkingParts     = release(1, 0, 0)
	hoistsDefinitions      = release(1, 0, 0)
	keepsFinalReasoning    = release(1, 0, 0)
	omitsNullDeferLoading  = release(1, 0, 0)
	readsReasoningAlias    = release(1, 0, 0)
	readsThinkingField     = release(1, 0, 0)

	// Earlier releases convert /v1/messages and /v1/responses to chats in other
	// ways, and DeepSeek V3.2's format is unchecked on them. The present rules
	// come close enough to route by.
	convertsAsWeDo = release(1, 0, 0)

	// DeepSeek V4's format is unchecked before the first of these. From the last
	// on, SGLang takes it from another package, with rules of its own.
	writesV4AsWeDo = release(0, 5, 16)
	mayHideV4Tools = release(0, 5, 20)
	delegatesV4    = release(0, 5, 23)
)

// changes lists every release above. Those between two of them render alike.
var changes = []version{
	rewritesFinalAssistant, wrapsTools, addsDeferLoading, joinsToolResults, renamesSchemaTypes, effortTurnsThinkingOn,
	keepsPhase, keepsPrefix, keepsToolKeyOrder, foldsThinkingParts, hoistsDefinitions, keepsFinalReasoning,
	omitsNullDeferLoading, readsReasoningAlias, readsThinkingField, convertsAsWeDo, writesV4AsWeDo, mayHideV4Tools, delegatesV4,
}

func (v version) String() string { return fmt.Sprintf("%d.%d.%d", v/1e6, v/1e3%1e3, v%1e3) }

// RenderingVersion returns one version for all that render as the given one
// does. If text is no version, known is false and it stands for the newest.
func RenderingVersion(text string) (class string, known bool) {
	v, err := parseVersion(text)
	if err != nil {
		v = newestVersion
	}
	first := slices.Min(changes) - 1
	for _, change := range changes {
		if change <= v {
			first = max(first, change)
		}
	}
	return first.String(), err == nil
}

var newestVersion, _ = parseVersion(NewestSGLangVersion)

// Anything may follow the numbers: ".post1", "rc0", ".dev5+g1a2b3c".
var versionPattern = regexp.MustCompile(`^\s*[vV]?(\d{1,3})\.(\d{1,3})(?:\.(\d{1,3}))?`)

func parseVersion(text string) (version, error) {
	if text == "" {
		text = NewestSGLangVersion
	}
	match := versionPattern.FindStringSubmatch(text)
	if match == nil {
		return 0, fmt.Errorf("%.40q is not an SGLang version; write one like %s", text, NewestSGLangVersion)
	}
	var numbers [3]int
	for i := range numbers {
		numbers[i], _ = strconv.Atoi(match[i+1]) // a missing patch number is 0
	}
	if v := release(numbers[0], numbers[1], numbers[2]); v > 0 {
		return v, nil
	}
	// A build from source without tags calls itself 0.0.0.
	return parseVersion(NewestSGLangVersion)
}

// CheckVersion tells whether NewEncoder would understand an SGLang version.
func CheckVersion(text string) error {
	_, err := parseVersion(text)
	return err
}

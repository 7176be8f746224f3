package sglang

import (
	"fmt"
	"regexp"
	"strconv"

	"github.com/warmpath/warmpath/internal/prompt/traits"
)

// NewestVersion is the release that an unknown version is taken for.
const NewestVersion = "1.0.1"

// A Version is a release, as a number that sorts.
type Version int

// Anything may follow the numbers: ".post1", "rc0", ".dev5+g1a2b3c".
var versionPattern = regexp.MustCompile(`^\s*[vV]?(\d{1,3})\.(\d{1,3})(?:\.(\d{1,3}))?`)

func release(major, minor, patch int) Version { return Version((major*1000+minor)*1000 + patch) }

// ParseVersion returns the newest release for an empty text, and along with an error.
func ParseVersion(text string) (Version, error) {
	var err error
	if match := versionPattern.FindStringSubmatch(text); match != nil {
		var numbers [3]int
		for i := range numbers {
			numbers[i], _ = strconv.Atoi(match[i+1]) // a missing patch number is 0
		}
		// A build from source without tags calls itself 0.0.0.
		if v := release(numbers[0], numbers[1], numbers[2]); v > 0 {
			return v, nil
		}
	} else if text != "" {
		err = fmt.Errorf("%.40q is not an SGLang version; write one like %s", text, NewestVersion)
	}
	newest, _ := ParseVersion(NewestVersion)
	return newest, err
}

// Before reports whether v is older than that release.
func (v Version) Before(major, minor, patch int) bool { return v < release(major, minor, patch) }

// Traits returns how the release renders chats.
func (v Version) Traits() traits.Rendering {
	return traits.Rendering{
		KeepsFinalAssistant:    v.Before(0, 5, 8),
		BareTools:              v.Before(0, 5, 9),
		NoDeferLoading:         v.Before(0, 5, 11),
		KeepsToolResultParts:   v.Before(0, 5, 11),
		KeepsSchemaTypes:       v.Before(0, 5, 13),
		EffortLeavesThinking:   v.Before(0, 5, 16),
		WritesV4Otherwise:      v.Before(0, 5, 16),
		DropsPhase:             v.Before(0, 5, 20),
		ShowsV4Tools:           v.Before(0, 5, 20),
		DropsPrefix:            v.Before(0, 5, 23),
		ReordersToolKeys:       v.Before(0, 5, 23),
		WritesV4:               v.Before(0, 5, 23),
		KeepsThinkingParts:     v.Before(1, 0, 0),
		KeepsNestedDefinitions: v.Before(1, 0, 0),
		DropsFinalReasoning:    v.Before(1, 0, 0),
		NullDeferLoading:       v.Before(1, 0, 0),
		IgnoresReasoningAlias:  v.Before(1, 0, 0),
		IgnoresThinkingField:   v.Before(1, 0, 0),
		ConvertsOtherwise:      v.Before(1, 0, 0),
	}
}

// TraitsOfVersion takes a text that is no version for the newest.
func TraitsOfVersion(text string) traits.Rendering {
	v, _ := ParseVersion(text)
	return v.Traits()
}

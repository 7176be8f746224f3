package prompt

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/warmpath/warmpath/internal/prompt/pyjson"
)

// How many tokens an image takes is for the model's processor to say. Here it
// counts as mediaTokens, which is at the low end and fills a few blocks, so
// prompts that differ only in their last image get different keys.
const (
	mediaTokens    = 256
	allMediaTokens = 1 << 20 // for one prompt; with more media each gets fewer
)

func tokensPerMedium(media int) int { return max(2, min(mediaTokens, allMediaTokens/max(1, media))) }

// appendMediaIDs appends a hash as ids that lie above any vocabulary.
func appendMediaIDs(ids []uint32, hash uint64, tokens int) []uint32 {
	const aboveVocabulary = 1 << 31
	for range tokens / 2 {
		ids = append(ids, uint32(hash)|aboveVocabulary, uint32(hash>>32)|aboveVocabulary)
	}
	return ids
}

// A marker is text that is sent through the template to learn where a medium
// lands: two noncharacters, then the hash in hexadecimal.
const (
	markerStart  = "\uFDD0\uFDD1"
	markerDigits = 16
)

func mediaMarker(hash uint64) string { return fmt.Sprintf("%s%0*x", markerStart, markerDigits, hash) }

// withMediaMarkers returns the parts with a marker before each medium.
func withMediaMarkers(parts []part) []part {
	if !slices.ContainsFunc(parts, func(p part) bool { return p.hash != 0 }) {
		return parts
	}
	marked := make([]part, 0, 2*len(parts))
	for _, p := range parts {
		if p.hash != 0 {
			marked = append(marked, textPart(mediaMarker(p.hash)))
		}
		marked = append(marked, p)
	}
	return marked
}

func cutMediaMarker(text []byte) (before []byte, hash uint64, after []byte, found bool) {
	before, after, found = bytes.Cut(text, []byte(markerStart))
	if !found || len(after) < markerDigits {
		return nil, 0, nil, false
	}
	hash, err := strconv.ParseUint(string(after[:markerDigits]), 16, 64)
	return before, hash, after[markerDigits:], err == nil
}

// placeholders are how the common model families mark a medium in raw text.
var placeholders = []string{"<image>", "<|image", "<|vision_start|>", "<start_of_image>", "[IMG]", "<video>", "<|video", "<audio>", "<|audio"}

// mediaPosition returns where the first medium goes in a raw prompt. Without a
// known placeholder that is the start, which predicts no false hit.
func mediaPosition(text string) int {
	position, found := len(text), false
	for _, placeholder := range placeholders {
		if i := strings.Index(text[:position], placeholder); i >= 0 {
			position, found = i, true
		}
	}
	if !found {
		return 0
	}
	return position
}

// hashMore extends a hash by a string. The result is never 0.
func hashMore(hash uint64, text string) uint64 {
	digest := xxhash.NewWithSeed(hash)
	_, _ = digest.WriteString(text) // never fails
	return digest.Sum64() | 1
}

func hashValue(v pyjson.Value) uint64 {
	hash := hashMore(uint64(v.Kind), v.Text)
	for _, item := range v.Items {
		hash = hashMore(hash*31+hashValue(item), item.Key)
	}
	return hash
}

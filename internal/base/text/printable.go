package text

import (
	"strconv"
	"strings"
	"unicode"
)

// Printable spells out what would move a terminal's cursor, start or reorder a line, or be illegal in XML.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

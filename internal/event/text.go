package event

import (
	"strings"
	"unicode"
)

// Printable turns control characters into spaces, so that text from outside stays on its line and cannot steer a terminal.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

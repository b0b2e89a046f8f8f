package event

import (
	"strings"
	"unicode"
)

// Unprintable reports whether a character could steer a terminal, start a line, or reorder the text around it.
func Unprintable(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Printable turns unprintable characters into spaces, so that text from outside stays on its line and reads as it is.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if Unprintable(r) {
			return ' '
		}
		return r
	}, text)
}

// PrintableLines is Printable for a whole page, whose line feeds and tabs stay.
func PrintableLines(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && Unprintable(r) {
			return ' '
		}
		return r
	}, text)
}

package message

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// The limits that keep a message short, in characters unless named otherwise.
const (
	maxName       = 60
	maxTitle      = 180
	maxSentence   = 400
	maxLink       = 2000
	maxQuoteLine  = 300
	maxQuoteLines = 8
	maxEvidence   = 4
	maxItems      = 8
	maxChartBytes = 2 << 20
)

var escapeSequence = regexp.MustCompile(`\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))`)

// printable drops what could drive a terminal, start a new line or reorder text on the screen.
func printable(s string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case event.Unprintable(r):
			return -1
		}
		return r
	}, escapeSequence.ReplaceAllString(s, ""))
}

// line makes any text one printable line of at most limit characters.
func line(s string, limit int) string {
	return Shorten(strings.Join(strings.Fields(printable(s)), " "), limit)
}

// Shorten cuts text to at most limit characters, and marks the cut.
func Shorten(s string, limit int) string {
	if utf8.RuneCountInString(s) <= limit {
		return s
	}
	return string([]rune(s)[:limit-1]) + "…"
}

func quoteLines(s string) (lines []string) {
	for l := range strings.Lines(s) {
		l = strings.TrimRight(printable(l), " ")
		if l != "" {
			lines = append(lines, Shorten(l, maxQuoteLine))
		}
	}
	return lines
}

// excerpt keeps both ends of a long quote, because some stacks end with the error and others begin with it.
func excerpt(s string) string {
	lines := quoteLines(s)
	if half := maxQuoteLines / 2; len(lines) > maxQuoteLines {
		lines = slices.Concat(lines[:half-1], []string{"…"}, lines[len(lines)-half:])
	}
	return strings.Join(lines, "\n")
}

func sentence(s string) string {
	s = line(s, maxSentence)
	if s == "" || strings.ContainsAny(s[len(s)-1:], ".!?") || strings.HasSuffix(s, "…") {
		return s
	}
	return s + "."
}

// listed joins at most limit names, and counts the rest.
func listed(names []string, limit int) string { return listedOf(names, len(names), limit) }

// listedOf is listed, for some names of a greater total.
func listedOf(names []string, total, limit int) string {
	switch n := len(names); {
	case total > min(n, limit) && n > 0:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:min(n, limit)], ", "), total-min(n, limit))
	case n > 1:
		return strings.Join(names[:n-1], ", ") + " and " + names[n-1]
	}
	return strings.Join(names, "")
}

// distinct drops empty and repeated names, and keeps their order.
func distinct(names []string) []string {
	seen := map[string]bool{"": true}
	return slices.DeleteFunc(names, func(name string) bool {
		repeated := seen[name]
		seen[name] = true
		return repeated
	})
}

// clock writes times as a reader at the moment now would want them.
type clock struct {
	zone *time.Location
	now  time.Time
}

func newClock(zone *time.Location, now time.Time) clock { return clock{cmp.Or(zone, time.Local), now} }

// at leaves out the date when it is today's.
func (c clock) at(t time.Time) string {
	t = t.In(c.zone)
	if t.Format(time.DateOnly) == c.now.In(c.zone).Format(time.DateOnly) {
		return t.Format("15:04 MST")
	}
	return t.Format("2 Jan 15:04 MST")
}

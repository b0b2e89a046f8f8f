// Package words writes numbers, lengths of time and sentences the same way in every message and page.
package words

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Duration writes a length of time as people say it.
func Duration(d time.Duration) string {
	switch minutes := int(d.Round(time.Minute).Minutes()); {
	case d < 2*time.Minute:
		return Seconds(d.Seconds())
	case minutes < 120:
		return fmt.Sprintf("%d min", minutes)
	case d >= 48*time.Hour:
		return fmt.Sprintf("%.0f days", d.Hours()/24)
	case minutes%60 == 0:
		return fmt.Sprintf("%d h", minutes/60)
	default:
		return fmt.Sprintf("%d h %d min", minutes/60, minutes%60)
	}
}

// Span is Duration for a number of seconds.
func Span(seconds float64) string {
	return Duration(time.Duration(min(seconds, 1e9) * float64(time.Second)))
}

// Seconds never rounds to minutes, so that two step times can be compared.
func Seconds(s float64) string {
	switch {
	case s >= 10:
		return fmt.Sprintf("%.0f s", s)
	case s >= 1 || s == 0:
		return Figure(s) + " s"
	}
	return Figure(s*1000) + " ms"
}

// Figure writes a number to three significant digits, or whole.
func Figure(v float64) string {
	if size := math.Abs(v); size >= 100 && size < 1e7 {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}

// PercentOver says how far a value lies over the usual one, such as "38%".
func PercentOver(value, usual float64) string { return fmt.Sprintf("%.0f%%", 100*(value/usual-1)) }

// Count writes a number with its noun, such as "1 job" or "3 jobs".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Rank names a process of a job, with its node if that is known.
func Rank(number int, node string) string { return On(fmt.Sprint("rank ", number), node) }

// On adds the node, if there is one, to the name of something on it.
func On(thing, node string) string {
	if node == "" {
		return thing
	}
	return thing + " on " + node
}

// Capital starts a sentence, unless its first word is a name such as n01 or mlx5_0/1.
func Capital(clause string) string {
	word, _, _ := strings.Cut(clause, " ")
	if word == "" || word == "jobwatch" || strings.ContainsFunc(word, func(r rune) bool { return r < 'a' || r > 'z' }) {
		return clause
	}
	return strings.ToUpper(clause[:1]) + clause[1:]
}

// Sentences joins those that are not empty.
func Sentences(all ...string) string {
	return strings.Join(slices.DeleteFunc(all, func(s string) bool { return s == "" }), " ")
}

// If formats a sentence that applies only sometimes, and is otherwise empty.
func If(applies bool, format string, args ...any) string {
	if !applies {
		return ""
	}
	return fmt.Sprintf(format, args...)
}

// Few lists the first few names, and counts the rest.
func Few(names []string) string {
	const shown = 8
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

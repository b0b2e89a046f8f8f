// Package hostlist expands the bracket notation of Slurm and pdsh, such as gpu[01-04,07],cpu3, and compares hosts' names.
package hostlist

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// The limits of one list.
const (
	maxHosts     = 1 << 17
	maxNameBytes = 256
)

var (
	errTooMany  = fmt.Errorf("it names more than %d hosts", maxHosts)
	errTooLong  = fmt.Errorf("a name is over %d bytes", maxNameBytes)
	errBrackets = errors.New("its brackets do not match")
)

// Expand returns the names in the order written. Zero padding fixes a number's width.
// A name may hold several ranges, and be any text, such as a URL.
func Expand(list string) ([]string, error) {
	var hosts []string
	for _, pattern := range Split(list) {
		names, err := expandOne(pattern, maxHosts-len(hosts))
		if err != nil {
			return nil, fmt.Errorf("host list %.60q: %w", list, err)
		}
		hosts = append(hosts, names...)
	}
	return hosts, nil
}

// Split cuts a list at the commas and spaces outside brackets.
func Split(list string) []string {
	var patterns []string
	start, inside := 0, false
	for i, r := range list + "]," {
		switch {
		case r == '[' || r == ']':
			inside = r == '['
		case !inside && (r == ',' || r <= unicode.MaxASCII && unicode.IsSpace(r)):
			if end := min(i, len(list)); end > start {
				patterns = append(patterns, list[start:end])
			}
			start = i + 1
		}
	}
	return patterns
}

// expandOne counts and measures the names before it builds any.
func expandOne(pattern string, room int) ([]string, error) {
	var parts [][]string
	count, length := 1, 0
	for rest, open := pattern, true; open; {
		var literal string
		literal, rest, open = strings.Cut(rest, "[")
		ranges, after, closed := strings.Cut(rest, "]")
		if strings.Contains(literal, "]") || open && !closed {
			return nil, errBrackets
		}
		rest = after
		choices := []string{""}
		if open {
			var err error
			if choices, err = numbers(ranges, room/count); err != nil {
				return nil, err
			}
		}
		length += len(literal) + len(choices[len(choices)-1])
		if length > maxNameBytes {
			return nil, errTooLong
		}
		count *= len(choices)
		if count > room {
			return nil, errTooMany
		}
		parts = append(parts, []string{literal}, choices)
	}
	names := []string{""}
	for _, choices := range parts {
		longer := make([]string, 0, len(names)*len(choices))
		for _, name := range names {
			for _, choice := range choices {
				longer = append(longer, name+choice)
			}
		}
		names = longer
	}
	return names, nil
}

// Numbers expands what stands between brackets, such as 0,2-3, into at most limit numbers.
func Numbers(ranges string, limit int) ([]string, error) {
	all, err := numbers(ranges, limit)
	if errors.Is(err, errTooMany) {
		return nil, fmt.Errorf("%.40q holds more than %d numbers", ranges, limit)
	}
	return all, err
}

func numbers(ranges string, limit int) ([]string, error) {
	var all []string
	for item := range strings.SplitSeq(ranges, ",") {
		first, last, isRange := strings.Cut(strings.TrimSpace(item), "-")
		if !isRange {
			last = first
		}
		low, errLow := strconv.ParseUint(first, 10, 62)
		high, errHigh := strconv.ParseUint(last, 10, 62)
		if errLow != nil || errHigh != nil || high < low || len(first) > 20 {
			return nil, fmt.Errorf("%.40q is not a number or a rising range", item)
		}
		if int64(high-low) >= int64(limit-len(all)) {
			return nil, errTooMany
		}
		for n := low; n <= high; n++ {
			all = append(all, fmt.Sprintf("%0*d", len(first), n))
		}
	}
	return all, nil
}

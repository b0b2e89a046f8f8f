package hostlist

import (
	"fmt"
	"path"
	"regexp"
	"strings"
)

// Fits reports whether a name is the pattern itself, or matches it as in a shell.
// A star also crosses a slash, which the names of jobs, ports and mounts may have.
func Fits(pattern, name string) bool {
	flat := func(text string) string { return strings.ReplaceAll(text, "/", "\x00") }
	matched, _ := path.Match(flat(strings.ReplaceAll(pattern, "[!", "[^")), flat(name))
	return name != "" && (matched || pattern == name)
}

// numberRange finds brackets such as [01-20] or [1,3], whose writer meant numbers.
var numberRange = regexp.MustCompile(`(?:^|[^\\])\[(?:\d+-\d\d+|\d\d+-\d+|[\d-]+,[\d,-]+)\]`)

// CheckPattern refuses what Fits cannot read, or would read otherwise than it was meant.
func CheckPattern(pattern string) error {
	if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
		return fmt.Errorf("%.60q is not a valid pattern", pattern)
	}
	if numberRange.MatchString(pattern) {
		return fmt.Errorf("in %.60q the brackets stand for one character, as in a shell: list the names, or write [0-9] for each digit", pattern)
	}
	return nil
}

package hostlist

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// numbered splits a name at the last number before its domain.
var numbered = regexp.MustCompile(`^([^.]*?)(\d{1,9})(\D*|[^\d.]*\..*)$`)

// Join writes names as a host list that Expand reads back in the same order. Neighbours that count up become a range.
func Join(names []string) string {
	var items []string
	for len(names) > 0 {
		item, n := names[0], 1
		if part := numbered.FindStringSubmatch(item); part != nil {
			first, _ := strconv.Atoi(part[2]) // It is at most nine digits.
			number := func(n int) string { return fmt.Sprintf("%0*d", len(part[2]), first+n) }
			for n < len(names) && names[n] == part[1]+number(n)+part[3] {
				n++
			}
			if n > 1 {
				item = part[1] + "[" + part[2] + "-" + number(n-1) + "]" + part[3]
			}
		}
		items, names = append(items, item), names[n:]
	}
	return strings.Join(items, ",")
}

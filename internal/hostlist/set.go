package hostlist

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// maxPatterns bounds what one match costs.
const maxPatterns = 1 << 10

// Set is the hosts that a person has named.
type Set struct {
	// Names are those given in full, and Patterns those with a wildcard.
	Names, Patterns []string

	byShort map[string][]string
}

// ParseSet reads names, host lists and shell patterns, with commas or spaces between them.
// Brackets that hold only numbers are a host list's, so gpu[12] is gpu12.
func ParseSet(list string) (*Set, error) {
	if strings.ContainsAny(list, "{}") {
		return nil, fmt.Errorf("%.60q has braces: write a host list, such as gpu[01,02]", list)
	}
	s := &Set{byShort: map[string][]string{}}
	for _, item := range Split(list) {
		names, err := expandOne(item, maxHosts-len(s.Names))
		if _, malformed := path.Match(item, ""); err != nil && malformed == nil && hasClass(item) {
			names, err = []string{strings.ReplaceAll(item, "[!", "[^")}, nil
		}
		if err != nil {
			return nil, fmt.Errorf("host list %.60q: %w", item, err)
		}
		for _, name := range names {
			if strings.ContainsAny(name, "*?[") {
				s.Patterns = append(s.Patterns, name)
			} else {
				s.Names, s.byShort[Short(name)] = append(s.Names, name), append(s.byShort[Short(name)], name)
			}
		}
		if len(s.Patterns) > maxPatterns {
			return nil, fmt.Errorf("%.60q makes more than %d patterns", list, maxPatterns)
		}
	}
	if len(s.Names)+len(s.Patterns) == 0 {
		return nil, errors.New("it names no node")
	}
	return s, nil
}

// hasClass reports whether some brackets hold what no host list can, as in gpu[a-c] or gpu[!0].
func hasClass(item string) bool {
	return slices.ContainsFunc(strings.Split(item, "[")[1:], func(rest string) bool {
		inside, _, _ := strings.Cut(rest, "]")
		return strings.Trim(inside, "0123456789,- ") != ""
	})
}

// Has reports whether a host is in the set, with or without its domain.
func (s *Set) Has(host string) bool {
	short := Short(host)
	return host != "" && (slices.ContainsFunc(s.byShort[short], func(name string) bool { return Alike(name, host) }) ||
		slices.ContainsFunc(s.Patterns, func(pattern string) bool { return Fits(pattern, host) || Fits(pattern, short) }))
}

// Unmatched lists the set's names and patterns that fit none of the hosts.
func (s *Set) Unmatched(hosts []string) []string {
	known := &Set{byShort: map[string][]string{}}
	for _, host := range hosts {
		known.byShort[Short(host)] = append(known.byShort[Short(host)], host)
	}
	return append(slices.DeleteFunc(slices.Clone(s.Names), known.Has), slices.DeleteFunc(slices.Clone(s.Patterns), func(pattern string) bool {
		return slices.ContainsFunc(hosts, (&Set{Patterns: []string{pattern}}).Has)
	})...)
}

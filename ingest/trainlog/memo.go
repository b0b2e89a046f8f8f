package trainlog

import (
	"regexp"
	"strings"
	"sync"
)

// pattern is a regular expression that is compiled when a line first needs it.
type pattern struct {
	compiled func() *regexp.Regexp
	seed     uint64
	// anyDigit says that it matches one digit wherever it matches another.
	anyDigit bool
}

var repeatCount = regexp.MustCompile(`\{\d+(,\d*)?\}`)

func newPattern(text string) pattern {
	return pattern{
		compiled: sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(text) }),
		seed:     hashLine(0, []byte(text), false),
		anyDigit: !strings.ContainsAny(repeatCount.ReplaceAllString(text, ""), "0123456789"),
	}
}

// hashLine is FNV-1a, which takes all digits alike if anyDigit is set.
func hashLine(hash uint64, text []byte, anyDigit bool) uint64 {
	for _, c := range text {
		if anyDigit && isDigit(c) {
			c = '0'
		}
		hash = (hash ^ uint64(c)) * 1099511628211
	}
	return hash
}

// memo remembers recent matches. A log that is full of errors repeats a few lines, and regular expressions are slow.
type memo []struct {
	hash    uint64
	matched bool
}

const memoBits = 9

func (m *memo) match(p pattern, text []byte) bool {
	if *m == nil {
		*m = make(memo, 1<<memoBits)
	}
	hash := hashLine(p.seed, text, p.anyDigit)
	entry := &(*m)[(hash^hash>>32)%(1<<memoBits)]
	if entry.hash != hash {
		entry.hash, entry.matched = hash, p.compiled().Match(text)
	}
	return entry.matched
}

package settings

import (
	"strings"

	"github.com/jobwatch-hpc/jobwatch/engine"
)

// checkPolicies gives each policy its line, and checks it against the kinds and their settings.
func (c *checker) checkPolicies(s engine.Settings) {
	site := s.Policy()
	for i := range s.Alerting.Policies {
		entry, path := &s.Alerting.Policies[i], itemPath("policies", i)
		entry.Line = c.lines[path]
		for _, fault := range site.CheckEntry(*entry) {
			at := keyPath(path, fault.Key)
			c.fault(c.lineOf(at), at, "%v", fault.Err)
		}
	}
}

// lineOf is the line of a key or, if an alias or a short form hides that, of the nearest key above it.
func (c *checker) lineOf(path string) int {
	for c.lines[path] == 0 && strings.Contains(path, ".") {
		path = path[:strings.LastIndex(path, ".")]
	}
	return c.lines[path]
}

// needsValue reports whether a key that is left empty would do harm: a match without it would choose more jobs than was meant.
func needsValue(path string) bool {
	return strings.HasPrefix(path, "policies[")
}

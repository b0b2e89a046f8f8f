package detect

import (
	"fmt"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
)

// Require returns the message as an error, unless a setting meets its condition.
func Require(met bool, otherwise string, args ...any) error {
	if met {
		return nil
	}
	return fmt.Errorf(otherwise, args...)
}

// MoreThan checks a setting that has a lower bound.
func MoreThan[T int | float64 | time.Duration](key string, v, least T) error {
	return Require(v > least, "%s must be more than %v, not %v", key, least, v)
}

// Share checks a setting that is a share of a whole.
func Share(key string, v float64) error {
	return Require(v > 0 && v <= 1, "%s is a share from 0 to 1, such as 0.1 for 10%%, not %v", key, v)
}

// Growth checks the setting of that name.
func Growth(v float64) error { return Require(v > 0, "growth must be over 0, such as 0.15 for 15%%") }

// NodePattern chooses nodes by a shell pattern, or by names and host lists.
type NodePattern string

// Check refuses a pattern that is empty or malformed.
func (p NodePattern) Check() error {
	_, err := path.Match(string(p), "")
	return Require(err == nil && p != "", `nodes must be a pattern such as "gpu*", not %q`, p)
}

// Matches reports whether the pattern chooses a node, by any of its names.
func (p NodePattern) Matches(node *Node) bool {
	set := p.set()
	matches := func(name string) bool { return hostlist.Fits(string(p), name) || set != nil && set.Has(name) }
	return matches(node.Name) || slices.ContainsFunc(node.Aliases, matches)
}

// nodeSets saves expanding a host list for each sample. Its keys come only from settings.
var nodeSets sync.Map

// set is nil for a pattern that is no valid host list.
func (p NodePattern) set() *hostlist.Set {
	known, ok := nodeSets.Load(p)
	if !ok {
		known, _ = hostlist.ParseSet(string(p))
		nodeSets.Store(p, known)
	}
	set, _ := known.(*hostlist.Set)
	return set
}

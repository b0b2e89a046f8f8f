package incident

import (
	"hash/fnv"
	"math/bits"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// tie is something that findings have in common. Only findings that share one can be linked or joined by group.
type tie struct {
	// A tie is a run, a node, or a place of a group.
	run, node string
	group     *kind.Group
	place     string
}

// ties yields all that linkCauses and joinRepeats may file the finding under, and the runs that describe reads.
func (t *tracked) ties(yield func(tie) bool) {
	for p := range t.reach {
		if !yield(tie{run: p.run, node: p.node}) {
			return
		}
	}
	for _, run := range t.possible {
		if !yield(tie{run: run.Key}) {
			return
		}
	}
	for _, groups := range [...][]*kind.Group{t.spec.Groups, {sameArray}} {
		for _, g := range groups {
			for _, place := range g.Places(&t.Finding, t.runs) {
				if !yield(tie{group: g, place: place}) {
					return
				}
			}
		}
	}
}

// component is the findings that are connected by ties. Its incidents depend on no finding outside it,
// so it is what is worked out again when something changes.
type component struct {
	records []*record
	ties    []tie
	// stale and rests are also in each record, which is what a snapshot keeps.
	stale bool
	rests time.Time
	// taken is set once it is being worked out again, into new components.
	taken bool
}

// lookups are all that a correlator derives from its records.
type lookups struct {
	open map[string]*record
	ids  map[string]bool
	// byTie has the components as they were last worked out. stale are those that must be again, and loose the records that are in none yet.
	byTie map[tie]*component
	stale []*component
	loose []*record
	// byNode has, by short name, the records whose place on the timeline depends on a node.
	byNode map[string]map[*record]bool
	// moved has the nodes with news. It is true where that may concern closed findings too.
	moved map[string]bool
	// byCulprit has the records that stand for incidents, by the device that caused them.
	byCulprit map[string][]*record
}

// Index builds the look-ups. Call it after the fields are restored, before the timeline changes.
func (c *Correlator) Index(cluster Cluster) {
	c.lookups = lookups{
		open: map[string]*record{}, ids: map[string]bool{}, byTie: map[tie]*component{},
		byNode: map[string]map[*record]bool{}, moved: map[string]bool{}, byCulprit: map[string][]*record{},
	}
	var placed []*tracked
	for _, r := range c.Records {
		c.ids[r.ID] = true
		if !r.Finding.Closed {
			c.open[r.key()] = r
		}
		if r.Culprit != "" {
			c.byCulprit[r.Culprit] = append(c.byCulprit[r.Culprit], r)
		}
		if r.Placed == 0 {
			c.loose = append(c.loose, r)
		} else {
			placed = append(placed, r.track(cluster))
		}
	}
	for _, part := range c.connect(placed, nil) {
		for _, r := range part.records {
			if r.Rests.After(part.rests) {
				part.rests = r.Rests
			}
			if r.Stale {
				c.touch(r)
			}
		}
	}
	for node := range c.byNode {
		c.moved[node] = true
	}
}

func (c *Correlator) ensureIndex(cluster Cluster) {
	if c.open == nil {
		c.Index(cluster)
	}
}

// connect files findings in new components. ties may have each one's ties, if those are known already.
func (c *Correlator) connect(all []*tracked, ties [][]tie) (parts []*component) {
	leaders := make([]int, len(all))
	root := func(n int) int {
		for leaders[n] != n {
			leaders[n] = leaders[leaders[n]]
			n = leaders[n]
		}
		return n
	}
	first := make(map[tie]int, len(all))
	for n, t := range all {
		leaders[n] = n
		own := t.ties
		if ties != nil {
			own = slices.Values(ties[n])
		}
		for k := range own {
			if other, shared := first[k]; shared {
				leaders[root(n)] = root(other)
			} else {
				first[k] = n
			}
		}
	}
	byRoot := make([]*component, len(all))
	for n, t := range all {
		if byRoot[root(n)] == nil {
			byRoot[root(n)] = &component{}
			parts = append(parts, byRoot[root(n)])
		}
		part := byRoot[root(n)]
		part.records, t.record.component = append(part.records, t.record), part
		c.fileByNode(t.record, t.dependsOn())
	}
	for k, n := range first {
		part := byRoot[root(n)]
		part.ties, c.byTie[k] = append(part.ties, k), part
	}
	return parts
}

// dependsOn lists the nodes whose runs, GPUs and states decide what the finding touches.
func (t *tracked) dependsOn() []string {
	switch {
	case t.record.Run == "":
		return []string{t.Node}
	case len(t.runs) > 0 && t.mayBeOfAGPU():
		return t.runs[0].NodeNames()
	}
	return nil
}

// fileByNode files a record under some nodes, and under no other.
func (c *Correlator) fileByNode(r *record, nodes []string) {
	if slices.Equal(r.nodes, nodes) {
		return
	}
	for _, node := range r.nodes {
		short := hostlist.Short(node)
		if delete(c.byNode[short], r); len(c.byNode[short]) == 0 {
			delete(c.byNode, short)
		}
	}
	for _, node := range nodes {
		short := hostlist.Short(node)
		if c.byNode[short] == nil {
			c.byNode[short] = map[*record]bool{}
		}
		c.byNode[short][r] = true
	}
	r.nodes = nodes
}

// placement is a digest of all that the finding takes from the nodes that it depends on. It is never zero.
func (t *tracked) placement() uint64 {
	// It is a sum, because the order of a node's runs may change at a restart.
	var sum uint64
	add := func(role byte, text string) {
		digest := fnv.New64a()
		digest.Write(append(append(make([]byte, 0, 64), text...), role))
		// The product keeps like keys from cancelling out.
		sum += bits.RotateLeft64(digest.Sum64(), 29) * digest.Sum64()
	}
	add(0, string(t.Severity))
	for _, run := range t.runs {
		add(1, run.Key)
	}
	for _, run := range t.possible {
		add(2, run.Key)
	}
	for _, node := range t.aloneOn {
		add(3, node)
	}
	return sum | 1
}

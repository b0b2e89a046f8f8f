package incident

import (
	"hash/fnv"
	"math/bits"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
)

// component is the findings that were linked as cause and symptom, or filed together by a group. It is what is worked
// out again when something changes, together with those that one of its findings may now be linked to or filed with.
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
	// byPlace has the records by the runs that they touch, and by the nodes where they may meet a cause or a symptom.
	byPlace map[place][]*record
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
		open: map[string]*record{}, ids: map[string]bool{}, byTie: map[tie]*component{}, byPlace: map[place][]*record{},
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
	linkCauses(placed, cluster.Kinds())
	for _, part := range c.connect(placed) {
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

// connect puts findings whose causes are linked in new components.
func (c *Correlator) connect(all []*tracked) (parts []*component) {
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
		leaders[n], t.place = n, n
	}
	for n, t := range all {
		if t.cause != nil {
			leaders[root(n)] = root(t.cause.place)
		}
		for _, k := range t.ties() {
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
		c.fileByPlace(t.record, t.meetings())
	}
	for k, n := range first {
		part := byRoot[root(n)]
		part.ties, c.byTie[k] = append(part.ties, k), part
	}
	return parts
}

// meetings lists the places under which linkCauses may file the finding, and the other runs that describe reads.
func (t *tracked) meetings() []place {
	if t.meets == nil {
		t.meets = make([]place, 0, 1+len(t.runs))
		for p := range t.reach {
			t.meets = append(t.meets, place{run: p.run, node: p.node})
		}
		for _, run := range t.possible {
			t.meets = append(t.meets, place{run: run.Key})
		}
	}
	return t.meets
}

// fileByPlace files a record under some places, and under no other.
func (c *Correlator) fileByPlace(r *record, places []place) {
	same := 0
	for same < min(len(places), len(r.places)) && places[same] == r.places[same] {
		same++
	}
	for _, p := range r.places[same:] {
		at := slices.Index(c.byPlace[p], r)
		if c.byPlace[p] = slices.Delete(c.byPlace[p], at, at+1); len(c.byPlace[p]) == 0 {
			delete(c.byPlace, p)
		}
	}
	for _, p := range places[same:] {
		c.byPlace[p] = append(c.byPlace[p], r)
	}
	r.places = places
}

// search finds, among the components that have not been taken, those that a finding may be linked to.
type search struct {
	*Correlator
	cluster Cluster
	// left has each place's findings, less those that have been taken.
	left    map[place][]*tracked
	tracked map[*record]*tracked
}

func (s *search) linkable(t *tracked, found func(*component)) {
	taken := func(other *tracked) bool { return other.record.component.taken }
	for _, p := range t.meetings() {
		left, known := s.left[p]
		for n := 0; !known && n < len(s.byPlace[p]); n++ {
			if r := s.byPlace[p][n]; !r.component.taken {
				if s.tracked[r] == nil {
					s.tracked[r] = r.track(s.cluster)
				}
				left = append(left, s.tracked[r])
			}
		}
		left = slices.DeleteFunc(left, taken)
		for _, other := range left {
			if mayExplain(t, other) || mayExplain(other, t) {
				found(other.record.component)
			}
		}
		if len(s.byPlace[p]) > 2 {
			s.left[p] = left
		}
	}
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

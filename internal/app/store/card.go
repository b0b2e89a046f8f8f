package store

import (
	"cmp"
	"hash/maphash"
	"slices"
	"strings"
	"time"
	"unique"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/replay/report"
)

// Summary is what a count or a total needs of an incident.
type Summary struct {
	ID     string
	Opened time.Time
	// Share is that of the filter's account, job, kind and node.
	report.Share
	device unique.Handle[[2]string]
	// Level is that of its severity.
	Level int8
	Open  bool
	// Infrastructure marks a cause in the cluster.
	Infrastructure bool
}

// Device is the device of the cluster that caused the incident. It is empty if none did.
func (s Summary) Device() (node, device string) { return s.device.Value()[0], s.device.Value()[1] }

func summaryOf(i *incident.Incident) Summary {
	var device [2]string
	if i.Infrastructure && i.Cause.Device != "" {
		device = [2]string{i.Cause.Node, i.Cause.Device}
	}
	return Summary{ID: i.ID, Opened: i.Opened, device: unique.Make(device), Level: int8(i.Severity.Level()), Open: i.State == incident.StateOpen, Infrastructure: i.Infrastructure}
}

// card is all that an Index keeps of a resolved incident: enough to tell whether it is worth reading.
type card struct {
	// face is that of the operators' view.
	face
	userFaces []userFace
	number    int64
	revision  uint64
	// put grows with each card that is made.
	put uint64
	// lastOpened is the latest second in which a view of it can have opened.
	lastOpened int64
	// whole is kept of an open one.
	whole *incident.Incident
}

// The sorts of term.
const (
	termJob = iota
	termArray
	termRun
	termUser
	termAccount
	termNode
	termKind
	// termShortName is a node's name less its domain, where it has one.
	termShortName
)

func term(seed maphash.Seed, sort uint64, name string) uint64 {
	if sort == termAccount {
		name = strings.ToLower(name) // A filter takes it in any case, as the schedulers do.
	}
	return maphash.String(seed, name) + sort
}

func termsOf(seed maphash.Seed, i *incident.Incident) []uint64 {
	var terms []uint64
	add := func(sort uint64, names ...string) {
		for _, name := range names {
			if name != "" {
				terms = append(terms, term(seed, sort, name))
			}
		}
	}
	for _, job := range i.Jobs {
		add(termJob, job.Job, job.Alias)
		add(termArray, jobs.ArrayName(job.Array))
		add(termRun, job.Run)
		add(termUser, job.User)
		add(termAccount, job.Account)
	}
	for n := range i.Findings {
		add(termKind, string(i.Findings[n].Kind))
	}
	for node := range i.Concerned {
		if add(termNode, node); hostlist.Short(node) != node {
			add(termShortName, hostlist.Short(node))
		}
	}
	slices.Sort(terms)
	return slices.Clone(slices.Compact(terms))
}

func newCard(seed maphash.Seed, i *incident.Incident, revision uint64) *card {
	c := &card{face: faceOf(seed, i), number: i.Number, revision: revision}
	last := i.Opened
	for n := range i.Findings {
		last = event.Later(last, i.Findings[n].Detected)
	}
	c.lastOpened = last.Unix()
	return c
}

func (c *card) position() Position { return Position{c.Opened, c.number, c.ID} }

// Position is a place in the order opened.
type Position struct {
	Opened time.Time `json:"o"`
	Number int64     `json:"n"`
	ID     string    `json:"i"`
}

func (c *card) compare(p Position) int {
	return cmp.Or(c.Opened.Compare(p.Opened), cmp.Compare(c.number, p.Number), strings.Compare(c.ID, p.ID))
}

// search is a viewer's filter, as it applies to cards.
type search struct {
	viewer incident.Viewer
	filter Filter
	// A card must have all of needed and, except for an operator, one of theirs. It must have one of node, if there are any.
	needed, theirs, node []uint64
}

func newSearch(seed maphash.Seed, v incident.Viewer, f Filter) *search {
	s := &search{viewer: v, filter: f, theirs: []uint64{term(seed, termUser, v.User)}}
	for sort, name := range map[uint64]string{termJob: f.Job, termArray: f.Array, termAccount: f.Account, termKind: string(f.Kind)} {
		if name != "" {
			s.needed = append(s.needed, term(seed, sort, name))
		}
	}
	if f.Node != "" {
		// These are the names that hostlist.Alike accepts.
		s.node = []uint64{term(seed, termNode, f.Node), term(seed, termNode, hostlist.Short(f.Node)), term(seed, termShortName, f.Node)}
	}
	for sort, names := range map[uint64][]string{termAccount: v.Accounts, termRun: v.Runs} {
		for _, name := range names {
			s.theirs = append(s.theirs, term(seed, sort, name))
		}
	}
	return s
}

// mayMatch is false only if the viewer's view of the incident cannot match. It is exact where the card has that view's face.
func (s *search) mayMatch(c *card) bool {
	f := &s.filter
	if f.OnlyOpen && !c.Open || c.lastOpened < f.From.Unix() || !f.To.IsZero() && !c.Opened.Before(f.To) ||
		!s.viewer.Operator && !slices.ContainsFunc(s.theirs, c.has) {
		return false
	}
	if seen := c.faceFor(s.viewer); seen != nil {
		return s.hasTerms(seen) && f.matchesSummary(seen.Summary) && f.matchesText(seen.text) && f.matchesMarks(&seen.cost)
	}
	return s.hasTerms(&c.face)
}

func (s *search) hasTerms(f *face) bool {
	for _, needed := range s.needed {
		if !f.has(needed) {
			return false
		}
	}
	return s.node == nil || slices.ContainsFunc(s.node, f.has)
}

// view filters the viewer's view and never the whole incident, or a filter would tell who else shares a fault.
func (s *search) view(whole *incident.Incident) (incident.Incident, bool) {
	if whole == nil || whole.MergedInto != "" {
		return incident.Incident{}, false
	}
	view, ok := whole.For(s.viewer)
	return view, ok && s.filter.Matches(&view)
}

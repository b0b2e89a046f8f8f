package store

import (
	"hash/maphash"
	"reflect"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/replay/report"
)

// face is what a filter and a total need of one view of an incident, so that a history reads no incident but those that it shows.
type face struct {
	// Summary has no Share, which depends on the filter.
	Summary
	cost report.Cost
	// terms are the sorted hashes of the names in it, and text is what words are looked for in.
	terms []uint64
	text  string
}

func faceOf(seed maphash.Seed, view *incident.Incident) face {
	return face{summaryOf(view), report.CostOf(view), termsOf(seed, view), textOf(view)}
}

func (f *face) has(term uint64) bool {
	_, found := slices.BinarySearch(f.terms, term)
	return found
}

// jobSet has a bit for each of an incident's jobs, of which it has room for maxFacedJobs.
type jobSet uint16

const maxFacedJobs = 16

// userFace is that of whoever sees some of an incident's jobs, and is no operator.
type userFace struct {
	seen jobSet
	*face
}

// seenBy is the jobs that a viewer may see. It is empty if the incident has too many for a jobSet.
func (c *card) seenBy(v incident.Viewer) (seen jobSet) {
	if len(c.cost.Jobs) > maxFacedJobs {
		return 0
	}
	for n := range c.cost.Jobs {
		if job := &c.cost.Jobs[n]; v.Sees(job.Run, job.User, job.Account) {
			seen |= 1 << n
		}
	}
	return seen
}

// addUserFaces adds those of each job's account, and of its owner. Any other viewer has the incident read.
func (c *card) addUserFaces(seed maphash.Seed, i *incident.Incident) {
	// A mark that counts for no tenant shows to its author alone.
	if len(i.Jobs) > maxFacedJobs || slices.ContainsFunc(i.Marks, func(m incident.Mark) bool { return !m.Operator && len(m.For) == 0 }) {
		return
	}
	for _, job := range i.Jobs {
		for _, v := range []incident.Viewer{{Accounts: []string{job.Account}}, {User: job.User}} {
			if c.faceFor(v) != nil {
				continue
			}
			if view, ok := i.For(v); ok {
				f := new(faceOf(seed, &view))
				if reflect.DeepEqual(f, &c.face) {
					f = &c.face
				}
				c.userFaces = append(c.userFaces, userFace{c.seenBy(v), f})
			}
		}
	}
}

// faceFor returns the face of a viewer's view, or nil if the card has none.
func (c *card) faceFor(v incident.Viewer) *face {
	if v.Operator {
		return &c.face
	}
	seen := c.seenBy(v)
	for _, f := range c.userFaces {
		if f.seen == seen {
			return f.face
		}
	}
	return nil
}

package message

import (
	"cmp"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Blame says whose fault an incident probably is: in a few words, and then in a sentence.
type Blame struct {
	Who, Why string
	// sent is set where Why is worth a place in a message. A page always shows both.
	sent bool
}

func (w wording) blame() Blame {
	operator, suspect := w.delivery.Viewer.Operator, w.cause.Suspect
	cluster := func(who, where string) Blame {
		switch {
		case !operator:
			return Blame{sentence(who), "The fault is in " + where + ", so it is probably not your code.", true}
		case len(w.Jobs) == 0:
			return Blame{sentence(who), "No job is hurt.", false}
		}
		return Blame{sentence(who), "It is probably not the users' code.", false}
	}
	switch {
	case suspect != "" && (operator || slices.Contains(w.jobIDs(), w.KnownAs(suspect))):
		return Blame{sentence("Probably job " + w.KnownAs(suspect)), sentence("The load probably comes from job " + w.KnownAs(suspect)), true}
	case w.cause.Blame == event.BlameMonitoring && operator:
		return Blame{"A gap in monitoring.", "Nothing is known of what is not heard from.", false}
	case w.cause.Blame == event.BlameMonitoring:
		return Blame{"The site's.", "This is a gap in monitoring, and probably not your code.", true}
	case w.cause.Blame == event.BlameUnknown && w.cause.Effect == event.Unwatched:
		return Blame{"Not known yet.", "Either the node is down, or only its reports are lost.", true}
	case w.cause.Blame == event.BlameQueue:
		return Blame{"The queue, or what the job asks for.", "Nothing has run yet.", false}
	case w.Infrastructure && w.Shared:
		return cluster(strings.TrimSuffix("Something that jobs share: "+cmp.Or(w.where(), "the cluster")+", "+w.Hint, ", "), "something that jobs share")
	case w.Infrastructure:
		return cluster(strings.TrimSuffix("The cluster: "+w.where(), ": "), "the cluster")
	case w.cause.Blame == event.BlameJob:
		return Blame{"Probably the job itself.", "Look at its code, data and settings first.", false}
	}
	return Blame{"Not known.", "Nothing that was seen points to the cluster or to the job.", false}
}

func (w wording) jobIDs() []string {
	ids := make([]string, len(w.Jobs))
	for i, job := range w.Jobs {
		ids[i] = line(job.KnownAs(), maxName)
	}
	return distinct(ids)
}

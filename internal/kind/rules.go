package kind

import (
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// JobRule is the kind whose runbook stands for all jobs' own rules.
const JobRule event.Kind = "job_rule"

// OfRules join one rule's findings on one node, under one job, or on one shared file system. All rules
// have the same groups, so that an incident stays whole when its rule is removed.
var OfRules = []*Group{
	{Places: ofRule(func(f *event.Finding, runs []*jobs.Run) []string {
		switch {
		case f.Job != "" || f.OwnFault:
			return SameJob(f, runs)
		case f.Node == "" || f.Family == event.FamilyStorage && !f.OnLocalDisk():
			return []string{"device " + f.Device}
		}
		return SameNode(f, runs)
	})},
	{Places: ofRule(SameJob), Within: 2 * time.Minute},
}

func ofRule(places Places) Places {
	return func(f *event.Finding, runs []*jobs.Run) []string {
		all := places(f, runs)
		for i := range all {
			all[i] += " " + string(f.Kind) + " " + f.Variant
		}
		return all
	}
}

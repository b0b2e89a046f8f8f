package message

import (
	"fmt"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/internal/policy"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// refused tells an owner which of a job's options have no effect.
func refused(d notify.Delivery) Message {
	r := d.Refused
	m := Message{
		Title: fmt.Sprintf("Job %s has %s that jobwatch cannot use", r.Job, words.Count(len(r.Options), "option")), Status: "Notice", Tone: ToneNeutral,
		News: "The job is watched as usual, with its other options.",
		Next: "To see what is in force, run: jobwatch route " + r.Job,
		Why:  because(d.Why, d.Viewer, "") + " Other jobs with the same mistake bring no further message this week.",
	}
	for _, o := range r.Options {
		m.Items = append(m.Items, Item{Text: incident.Plain(fmt.Sprintf("%.100s (%s): %s", o, policy.Source(o), o.Problem), incident.MaxSummaryBytes)})
	}
	return m
}

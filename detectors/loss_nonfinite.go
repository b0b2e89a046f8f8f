package detectors

import (
	"fmt"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	// scalerPatience is how many steps in a row a loss scaler may skip while it looks for a scale.
	scalerPatience = 30
	// noteEvery is the least number of records between two notes of one kind.
	noteEvery = 500
)

// nonFinite is the state of loss_nonfinite.
type nonFinite struct {
	Alarm alarm
	Last  float64
	// Bad is the latest loss that was not finite, on any rank. One that is no newer has been judged.
	Bad moment
	// Blip is a run that is so far too short for a warning, and Hush the records until another may be noted.
	Blip nonFiniteRun
	Hush int
}

// nonFiniteRun counts one rank's losses in a row that are not finite, and those that a scaler skipped.
type nonFiniteRun struct {
	From, To       moment
	Count, Skipped int
}

// observe takes every rank's loss. Only those of the series that the other detectors follow count as clear.
func (n *nonFinite) observe(p *pass, rec *record, loss float64, followed bool) {
	run := &rec.rank.NaN
	if followed {
		n.Hush = max(n.Hush-1, 0)
	}
	if rec.restarted && followed {
		n.Bad = moment{}
	}
	if finite(loss) {
		if run.Count > 0 && run.From == n.Blip.From {
			n.conclude(p)
		}
		*run, n.Last = nonFiniteRun{}, loss
		if n.Alarm.open() && followed && rec.after(n.Bad) {
			n.Alarm.follow(p, false, rec.At)
		}
		return
	}
	if run.To.Stepped && run.To.Step == rec.Step {
		return
	}
	if !run.From.Stepped {
		run.From = rec.moment
	}
	if run.To = rec.moment; rec.skipped {
		run.Skipped++
	} else {
		run.Count++
	}
	if run.Count < p.Job.LossNonFinite.Steps && run.Count+run.Skipped < scalerPatience {
		if run.Count > 0 && !n.Alarm.open() {
			n.Blip = *run
		}
		return
	}
	if n.Blip = (nonFiniteRun{}); !rec.after(n.Bad) {
		return
	}
	if n.Bad = rec.moment; n.Alarm.open() {
		n.Alarm.follow(p, true, rec.At)
		return
	}
	f := n.describe(run)
	f.Headline, f.Waste = fmt.Sprintf("has a loss of %v", loss), 1
	n.Alarm.raise(p, f, run.From, rec.moment)
}

func (n *nonFinite) conclude(p *pass) {
	if run := n.Blip; run.Count > 0 && n.Hush == 0 {
		n.Hush = noteEvery
		p.note(n.describe(&run), run.From, run.To)
	}
	n.Blip = nonFiniteRun{}
}

func (n *nonFinite) describe(run *nonFiniteRun) event.Finding {
	count := run.Count + run.Skipped
	summary := fmt.Sprintf("The loss was NaN or infinite at step %d.", run.From.Step)
	if count > 1 {
		summary = fmt.Sprintf("The loss was NaN or infinite in %d logged steps in a row, from step %d.", count, run.From.Step)
	}
	if n.Last != 0 {
		summary += fmt.Sprintf(" The last finite loss was %s.", figure(n.Last))
	}
	return event.Finding{
		Kind: event.LossNonFinite, Severity: event.Critical, Headline: "briefly had a loss that was not finite",
		Summary: summary, Signal: event.Loss, Usual: n.Last, Count: int64(count),
	}
}

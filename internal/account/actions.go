package account

import (
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// TellActions adds what jobwatch did to the job. The account is of the run with the key.
func (a *Account) TellActions(run string, acts []event.ActRecord) {
	a.Actions = acts
	if at := slices.IndexFunc(acts, func(r event.ActRecord) bool { return r.Run == run && r.Ended() }); at >= 0 {
		switch a.Outcome {
		case Cancelled:
			// Nobody else cancelled it, so the usual advice would mislead.
			a.Summary, a.Advice, a.Quote = "was "+acts[at].Act.Past()+" by jobwatch, on "+string(acts[at].Kind), "", ""
		case Hung, Crashed:
			a.Summary += ", and was " + acts[at].Act.Past()
			a.Advice = strings.Replace(a.Advice, ", and end the job if it still runs", "", 1)
		}
	}
}

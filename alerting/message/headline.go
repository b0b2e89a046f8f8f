package message

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// wording is one incident as it is put to one recipient.
type wording struct {
	*incident.Incident
	delivery notify.Delivery
	cause    event.Finding
	clock    clock
}

func status(i *incident.Incident) (string, Tone) {
	if i.State == incident.StateResolved {
		switch i.Outcome {
		case incident.OutcomeRecovered:
			if i.Repair().Evidence != "" {
				return "Repaired", ToneGood
			}
			return "Recovered", ToneGood
		case incident.OutcomeJobEnded:
			return "Job ended", ToneNeutral
		case incident.OutcomeWithdrawn:
			return "Withdrawn", ToneNeutral
		}
		if i.OutOfService() {
			return "Out of service", ToneNeutral
		}
		if i.StageEnded() {
			return "Stage ended", ToneNeutral
		}
		return "Outcome unknown", ToneNeutral
	}
	return severity(i)
}

func severity(i *incident.Incident) (string, Tone) {
	switch i.Severity {
	case event.Critical:
		return "Critical", ToneCritical
	case event.Warning:
		return "Warning", ToneWarning
	}
	return "Info", ToneNeutral
}

func (w wording) resolved() bool { return w.State == incident.StateResolved }

// status is the incident's, but a crash stays a crash: that the job then ended is no relief.
func (w wording) status() (string, Tone) {
	if w.Outcome == incident.OutcomeJobEnded && (w.crashed() || w.endedBy() != "") && w.delivery.Reason != notify.ReasonResolved {
		return severity(w.Incident)
	}
	return status(w.Incident)
}

func (w wording) crashed() bool { return w.Shows(event.Crashed) }

// title is the incident's, which already names its jobs.
func (w wording) title() string {
	return line(cmp.Or(w.Title, w.headline(w.cause), string(w.cause.Kind)), maxTitle)
}

func (w wording) subject() string {
	label, _ := w.status()
	grade, _ := severity(w.Incident)
	switch reason := w.delivery.Reason; {
	case w.deed() != "" && label == grade && slices.Contains([]notify.Reason{"", notify.ReasonOpened, notify.ReasonUpdated}, reason):
		label += ", " + w.deed()
	case w.resolved() && First(w.delivery) && label != grade:
		label = grade + ", " + strings.ToLower(label)
	case w.resolved():
	case reason == notify.ReasonUpdated:
		label += ", update"
	case reason == notify.ReasonReminder:
		label += ", still open"
	case reason == notify.ReasonEscalated:
		label += ", escalated"
	case reason == notify.ReasonFallback:
		label = "Undelivered"
	}
	subject := "[" + label + "] " + w.title()
	if period := w.period(); period != "" {
		subject += " (" + period + ")"
	}
	return subject
}

// onset is when the earliest finding began. It is zero for a log with no clock.
func (w wording) onset() time.Time {
	onset := w.Opened
	for _, f := range w.Findings {
		if !f.Onset.IsZero() && (onset.IsZero() || f.Onset.Before(onset)) {
			onset = f.Onset
		}
	}
	return onset
}

func (w wording) period() string {
	crash := slices.IndexFunc(w.Findings, func(f event.Finding) bool { return f.Effect == event.Crashed })
	switch onset := w.onset(); {
	case onset.IsZero() && w.cause.OnsetStep != nil:
		return fmt.Sprintf("since step %d", *w.cause.OnsetStep)
	case onset.IsZero():
		return ""
	case w.cause.Effect == event.Crashed:
		return "at " + w.clock.at(onset)
	case w.resolved() && !w.cause.Closed && len(w.Jobs) == 1 && crash >= 0 && !w.Findings[crash].Detected.IsZero():
		// The fault goes on, so its length up to the crash says nothing.
		return "at " + w.clock.at(w.Findings[crash].Detected)
	case w.resolved() && w.Resolved.After(onset):
		return "from " + w.clock.at(onset) + ", for " + words.Duration(w.Resolved.Sub(onset).Round(time.Second))
	case w.resolved():
		return "at " + w.clock.at(onset)
	default:
		return "since " + w.clock.at(onset)
	}
}

func (w wording) news() string {
	var reason string
	switch w.delivery.Reason {
	case notify.ReasonUpdated:
		reason = "This incident has changed since the last message."
	case notify.ReasonReminder:
		reason = w.unattended("This is still going on, and nobody has acknowledged it.", "This is still going on. It was acknowledged %s.")
	case notify.ReasonEscalated:
		reason = w.unattended("Nobody has acknowledged this, so it has been escalated to you.", "This was acknowledged %s, so it has been escalated to you.")
	case notify.ReasonFallback:
		reason = "This alert could not be delivered to " + undelivered(w.delivery) + ". Please pass it on."
	}
	// The incident may have been taken up, or have ended, while a reminder waited.
	if w.delivery.Late() && (w.resolved() || w.Acknowledged != nil) && (w.delivery.Reason == notify.ReasonReminder || w.delivery.Reason == notify.ReasonEscalated) {
		reason = ""
	}
	return words.Sentences(reason, w.actions(), w.ending(), delay(w.delivery, w.clock))
}

// delay says from when the figures of a late message are.
func delay(d notify.Delivery, c clock) string {
	switch {
	case !d.Late() || Quiet(d):
		return ""
	case d.Renewed:
		return "This message was due at " + c.at(d.Created) + ", and was delayed."
	}
	return "This message was delayed, and its figures are from " + c.at(d.Created) + "."
}

func undelivered(d notify.Delivery) string {
	var failures []string
	for _, told := range d.Undelivered {
		failure := line(told.To, maxName) + " by " + line(told.Channel, maxName)
		if told.Error != "" {
			failure += " (" + line(told.Error, maxTitle) + ")"
		}
		failures = append(failures, failure)
	}
	return cmp.Or(listed(distinct(failures), 3), "its recipient")
}

// evidence says how a standing fault is known to be over.
func evidence(r event.Repair) string {
	switch r.Evidence {
	case event.EvidenceReset:
		return "the device was reset, or its driver was loaded anew"
	case event.EvidenceReboot:
		return "the node was rebooted"
	case event.EvidenceVerdict:
		return "the driver no longer asks for a reset or a reboot"
	case event.EvidenceReplaced:
		return "another card is in the slot"
	case event.EvidenceOperator:
		return line(cmp.Or(r.By, "an operator"), maxName) + " says so" + words.If(r.Note != "", " (%s)", line(r.Note, incident.MaxSummaryBytes))
	}
	return "what reported the fault now reports it gone"
}

// standing tells the operators what will end an open incident that will not end by itself.
func (w wording) standing() string {
	at := slices.IndexFunc(w.Findings, func(f event.Finding) bool { return f.Stands() })
	if at < 0 || !w.delivery.Viewer.Operator {
		return ""
	}
	seen := map[event.Remedy]string{event.NeedsReset: "a reset or a reboot is seen, or ", event.NeedsReboot: "a reboot is seen, or "}
	return "It stays open until " + seen[w.Needs()] + "you run: jobwatch repaired " + line(w.Findings[at].Node, maxName)
}

func (w wording) ending() string {
	if !w.resolved() || w.endedBy() != "" {
		return ""
	}
	at := ""
	if !w.Resolved.IsZero() {
		at = " at " + w.clock.at(w.Resolved)
	}
	switch w.Outcome {
	case incident.OutcomeRecovered:
		if r := w.Repair(); r.Evidence != "" {
			return sentence("Repaired" + at + ": " + evidence(r))
		}
		return "Recovered: the fault cleared" + at + "."
	case incident.OutcomeWithdrawn:
		return "Withdrawn: later information shows that this did not affect the job."
	case incident.OutcomeJobEnded:
		ended := "The job ended" + at
		if len(w.Jobs) > 1 && slices.ContainsFunc(w.Jobs, func(job incident.Job) bool { return !job.State.Ended() }) {
			ended = "Some of the jobs ended" + at
		} else if len(w.Jobs) > 1 {
			ended = "The jobs ended" + at
		} else if len(w.Jobs) == 1 && w.Jobs[0].State.Ended() {
			ended += " (" + line(strings.ReplaceAll(string(w.Jobs[0].State), "_", " "), maxName) + ")"
		}
		if w.crashed() {
			return ended + "."
		}
		return ended + ". The fault was not seen to clear."
	}
	if w.OutOfService() {
		return "Closed" + at + " because the node is out of service. It stays in the list of jobwatch nodes."
	}
	if w.StageEnded() {
		return "That stage of the job ended" + at + ". The fault was not seen to clear."
	}
	if w.cause.Ending == event.EndingRuleChanged {
		return "Closed" + at + " because its rule was changed or removed. The fault may still be there."
	}
	if w.TurnedOff() && w.cause.Ending != event.EndingLapsed {
		return "Closed" + at + " because its detector was turned off. The fault may still be there."
	}
	return "Closed" + at + " because nothing more was heard from the source. The fault may still be there."
}

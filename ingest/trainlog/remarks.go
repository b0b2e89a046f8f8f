package trainlog

import (
	"bytes"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// remarks are the phrases that show a phase, the ends of phases first. Some lack a first letter, whose case varies.
var remarks = []struct {
	phase   event.Phase
	phrases []string
}{
	{event.PhaseTrain, []string{"inished saving", "uccessfully saved", "aved checkpoint", "heckpoint saved", "inished validation"}},
	{event.PhaseCheckpoint, []string{"aving checkpoint", "aving the checkpoint", "aving model", "aving a model", "aving current state", "riting checkpoint"}},
	{event.PhaseEval, []string{
		"unning Evaluation", "unning evaluation", "unning validation", "tarting validation", "tarting evaluation", "egin validation",
		"valuating", "Evaluation on ", "Validating",
	}},
	{event.PhaseDone, []string{
		"raining completed", "after training is done", "`Trainer.fit` stopped",
		"Loop time of ", "(hour/ns)", "lowest energy coordinates", "JOB DONE.", "PROGRAM ENDED AT",
	}},
	{event.PhaseWaiting, []string{
		"Control-C to stop this server", "Uvicorn running on", "Application startup complete", "Running on local URL", "* Running on http",
		"Started HTTPService", "server is fired up", "server is listening on", "HTTP server listening on", "Listening at: http",
		"view your Streamlit app", "aiting for debugger", "aiting for client to attach", "(Pdb) ", "ipdb> ",
	}},
}

// requeueSign is Lightning's.
const requeueSign = "auto-requeueing enabled"

var anyRemark = func() *phraseSet {
	phrases := slices.Concat(savingSigns, savedSigns, resumeSigns, []string{"OVERFLOW!", "radient overflow", requeueSign})
	for _, remark := range remarks {
		phrases = append(phrases, remark.phrases...)
	}
	for _, program := range programs {
		phrases = append(phrases, program.phrase)
	}
	return anyOf(phrases...)
}()

func holds(text []byte, phrases []string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return bytes.Contains(text, []byte(phrase)) })
}

// remarkable reports whether takeProgram or takeRemark could find anything in the record's line.
// No phrase holds a number, so most lines are cleared by what is remembered of their names.
func (r *record) remarkable(text []byte) bool {
	return len(text) <= 1<<10 && (r.remark && anyRemark.in(text) || anyRemark.in(r.tail))
}

func (l *Log) takeRemark(ln line) {
	if bytes.Contains(ln.text, []byte("OVERFLOW!")) || bytes.Contains(ln.text, []byte("radient overflow")) {
		l.series.overflowed = true
	}
	l.requeues = l.requeues || bytes.Contains(ln.text, []byte(requeueSign))
	l.takeCheckpoint(ln.text)
	for _, remark := range remarks {
		if holds(ln.text, remark.phrases) {
			l.enter(remark.phase)
			return
		}
	}
}

// enter tells of a change of phase. Before the first step everything is start-up, whatever it is called,
// and only a step ends a wait.
func (l *Log) enter(phase event.Phase) {
	l.series.releaseBar()
	settled := l.phase == "" || l.phase == event.PhaseDone || l.phase == event.PhaseWaiting
	if l.phase == phase || settled && phase != event.PhaseWaiting {
		return
	}
	l.phase, l.series.validating = phase, validationReach
	l.send(event.Event{Type: event.TypeHeartbeat, Phase: phase, Rank: l.series.lastRank})
}

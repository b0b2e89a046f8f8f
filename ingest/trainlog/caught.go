package trainlog

import (
	"bytes"
	"regexp"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// A script that catches an exception at its top level prints the same traceback as one that dies of it.
// Only what comes next tells them apart.

// handlerReach is how many lines of ordinary output after a traceback may show that it was caught.
const handlerReach = 2

var (
	// handlersWord matches what a program says when it goes on from an error.
	handlersWord = regexp.MustCompile(`(?i)\b(skipping|skipped|retrying|continuing|ignoring|falling back|moving on)\b`)
	// resultLine matches the summary of a sweep or of tests.
	resultLine = regexp.MustCompile(`^\W*[Bb]est \w.*\d|^Ran \d+ tests? in `)
	// scriptsWord matches a batch script's own account of a command that failed.
	scriptsWord = regexp.MustCompile(`(?i)\b(jobs?|exit\w*|status|code|script|training|rc)\b|\.(py|sh)\b`)
)

// plain reports whether the error is a Python exception of a process that is no rank, and that a handler could have printed.
func (r *report) plain() bool {
	return r.force == fatal && r.rank == noRank && r.place.frame != "" && catchable(r.class)
}

// noteHandler takes a line of ordinary output, and makes a mere suspect of an exception that the program went on from.
func (l *Log) noteHandler(text []byte) {
	d := &l.errors
	recent := func(r *report) bool { return r.plain() && !r.buffered && d.output.lines-r.at.lines <= handlerReach }
	open, stands := slices.IndexFunc(d.open, recent), len(d.standing) == 1 && recent(d.standing[0])
	if open < 0 && !stands || d.confirmed || scriptsWord.Match(text) {
		return
	}
	// Of two outputs, a result may have been written before the traceback and read after it.
	if !handlersWord.Match(text) && (l.outputs > 1 || !resultLine.Match(text)) {
		return
	}
	if open >= 0 {
		d.open[open].force, d.open[open].finishedAfter = caught, true
		return
	}
	if d.sent > 0 {
		l.send(event.Event{Type: event.TypeHeartbeat, Bearing: event.BearingOutlived})
	}
	r := d.standing[0]
	r.force, r.finishedAfter, d.standing, d.sent = caught, true, nil, 0
	d.suspect(r)
}

// awaitsExit reports whether all that stands is left for the command's exit status to judge.
func (l *Log) awaitsExit() bool {
	d := &l.errors
	return l.options.OneProcess && !slices.ContainsFunc(d.standing[d.sent:], func(r *report) bool { return !r.plain() })
}

// One of a live job's outputs may be read raceTime later than another, and be a full pipe behind.
const raceTime, pipeBytes = 2 * time.Second, 64 << 10

// noteRace takes a step that is read after an error, and may still have been written before it.
func (l *Log) noteRace() {
	if r := l.errors.survived; r != nil && l.outputs > 1 && !l.saved() {
		r.overtook = l.options.Now().Sub(r.told) < raceTime
	}
}

// Exited is Failed for a caller that knows the exit status. Python's is 1 when an exception ends it.
func (l *Log) Exited(status int) {
	l.mu.Lock()
	if r := l.errors.survived; r != nil && l.options.OneProcess && status != 1 && status < 128 {
		r.overtook = false
	}
	l.mu.Unlock()
	l.Failed()
}

var decimalMessage = regexp.MustCompile(`^\w+: +-?\d+\.\d+(e[-+]?\d+)?%?\s*$`)

// namedLikeAnException reports whether a line without a traceback is a metric, as "RMSError: 0.03" is, or conda's complaint.
func namedLikeAnException(text []byte) bool {
	return decimalMessage.Match(text) && !bytes.HasPrefix(text, []byte("KeyError")) ||
		bytes.HasPrefix(text, []byte("CondaError")) || bytes.HasPrefix(text, []byte("CommandNotFoundError"))
}

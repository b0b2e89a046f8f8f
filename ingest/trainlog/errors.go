package trainlog

import (
	"bytes"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// errorReader finds the lines that say why a job died.
//
// A Python traceback (traceback.go) or a line with a known sign (signs.go) opens a report (report.go), which gathers
// the lines that belong to it. Its force then decides whether it is told at once, or only if the job dies on it (outcome.go).
type errorReader struct {
	// tracebacks are the ones in progress, by rank.
	tracebacks map[int]*traceback
	// open are the reports that may still gain lines, oldest first.
	open []*report
	// announced is the force that a line gave to a traceback that starts by line announcedUntil.
	announced      force
	announcedUntil int
	// lines counts every line.
	lines int

	outcome
	last   lastLines
	recent memo
}

const maxOpenReports = 16

// takeError reads a line for errors. A line that gave progress is an error only if it plainly says so.
func (l *Log) takeError(ln line, progress bool, namedRank int) {
	d := &l.errors
	d.lines++
	if ln.label && !d.launched {
		l.launch()
	}
	var suspect bool
	if progress {
		suspect = bytes.Contains(ln.text, []byte("Error")) || bytes.Contains(ln.text, []byte("RROR")) || bytes.HasSuffix(ln.text, []byte("stopping training"))
	} else {
		suspect = signs().phrases.in(ln.text)
	}
	if ln.global {
		l.ranks.seen = max(l.ranks.seen, ln.rank+1)
	}
	if suspect {
		l.takeCollective(ln)
	}
	for len(d.open) > 0 && d.lines > d.open[0].openUntil {
		l.settleOldest()
	}
	if (suspect || len(d.open) > 0 || len(d.tracebacks) > 0 && (!progress || l.outputs == 1)) && l.readError(ln, suspect, namedRank) {
		return
	}
	if progress {
		d.last.addStep()
	} else {
		d.last.add(ln.text)
	}
	l.takeOutput(ln.text)
}

// readError reports whether the line is part of an error.
func (l *Log) readError(ln line, suspect bool, namedRank int) bool {
	d := &l.errors
	if suspect && schedulerStart(ln.text) == 0 {
		if s := firstSign(schedulerSigns, ln.text); s != nil {
			l.begin(s.report(ln.text), ln, namedRank)
		}
		return true
	}
	text, relayed := withoutRelay(withoutStamp(ln.text))
	previous := d.openReport(ln.rank)
	if previous != nil && previous.quotesOthers(text) {
		return previous.gather(text, &d.recent)
	}
	r, inTraceback := d.readPython(text, ln, previous, relayed)
	if r == nil && inTraceback {
		return true
	}
	if previous != nil {
		text = previous.prefix.cut(text)
	}
	if r == nil && suspect {
		r = d.readSign(text, ln, relayed)
	}
	if previous != nil && previous.owns(r, text) && previous.gather(text, &d.recent) {
		return true
	}
	if r == nil {
		return false
	}
	if r.force == hint {
		l.takeOutput(text)
	}
	l.begin(r, ln, namedRank)
	return true
}

// readSign judges a line outside a traceback.
func (d *errorReader) readSign(text []byte, ln line, relayed bool) *report {
	s := signs().find(text, &d.recent)
	if s != nil && s.announces {
		d.announced, d.announcedUntil = s.force, d.lines+2
		return nil
	}
	r := bareException(text, ln)
	if s != nil && (r == nil || s.force > r.force && !s.anywhere()) {
		r = s.report(text)
	}
	if r != nil && relayed {
		r.force = min(r.force, caught)
	}
	return r
}

func (d *errorReader) openReport(rank int) *report {
	if i := slices.IndexFunc(d.open, func(r *report) bool { return r.writer == rank }); i >= 0 {
		return d.open[i]
	}
	return nil
}

// reopen takes back a report that turns out to be a part of a later one.
func (d *errorReader) reopen(r *report) {
	d.open = slices.DeleteFunc(d.open, func(other *report) bool { return other == r })
}

// begin opens a report, which ends the one that its writer had open.
func (l *Log) begin(r *report, ln line, namedRank int) {
	d := &l.errors
	for len(d.open) >= maxOpenReports || d.openReport(ln.rank) != nil {
		l.settleOldest()
	}
	if r.force > setup {
		// The step before the error goes first.
		l.series.release()
	}
	r.writer, r.rank = ln.rank, ln.rank
	if ln.rank == noRank || ln.label && namedRank != noRank && r.class != event.ClassNCCLTimeout {
		r.rank = namedRank
	}
	if s := l.stampOf(ln); s.dated && (!s.borrowed || s.time.After(l.latest)) {
		r.time = s.time
	}
	if r.force == exit || r.leadIn {
		r.before = d.last.meaningful()
	}
	r.at, r.openUntil = d.output, d.lines+max(r.digest, detailReach)
	d.open = append(d.open, r)
	if r.force == verdict {
		l.settleErrors()
	}
}

func (l *Log) settleOldest() {
	r := l.errors.open[0]
	l.errors.open = slices.Delete(l.errors.open, 0, 1)
	l.settle(r)
}

// settleErrors stops waiting for more lines of the open reports.
func (l *Log) settleErrors() {
	for len(l.errors.open) > 0 {
		l.settleOldest()
	}
}

func containsAny(text []byte, phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return bytes.Contains(text, []byte(phrase)) })
}

// withoutStamp drops the time that a container runtime puts before each line.
func withoutStamp(text []byte) []byte {
	if fits(text, 0, "9999-99-99T99:99:99") {
		if _, rest, found := bytes.Cut(text, []byte(" ")); found {
			return new(prefix).cut(rest)
		}
	}
	return text
}

// withoutRelay drops the "(Worker pid=12) " with which Ray and vLLM pass on a worker's line. The driver may outlive that worker.
func withoutRelay(text []byte) (rest []byte, relayed bool) {
	if at(text, 0) == '(' {
		if name, rest, found := bytes.Cut(text, []byte(") ")); found && containsAny(name, "pid=", "(raylet") {
			return rest, true
		}
	}
	return text, false
}

// harmless reports whether a logger marked the text as less than an error.
func harmless(text []byte) bool {
	glog := bytes.TrimLeft(text, "[")
	level := at(glog, 0) == 'W' || at(glog, 0) == 'I'
	return level && (fits(glog, 1, "999") || at(glog, 1) == ' ') ||
		containsAny(text, "WARNING", "Warning", "warning", "[WARN", "INFO", "DEBUG", ": W ", ": I ")
}

// retryPhrases show that a program has dealt with an error. Some lack a first letter, whose case varies.
var retryPhrases = []string{"etrying", "ill retry", "etry in ", "kipping", "alling back", "rying again"}

package trainlog

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	// maxErrorsOfClass is how many errors of one class are told until the training has gone on for refillSteps.
	maxErrorsOfClass = 16
	refillSteps      = 10
	// bufferedBytes is how much of what a process printed before it died may come after its error.
	bufferedBytes = 16 << 10
	// manySurvivals is how many uncaught exceptions a job outlives before they are taken to be its habit.
	manySurvivals = 2
	maxHabits     = 64
)

// reach says how many lines of ordinary output may follow a suspect, if it is to explain a known failure,
// and if it is to show by itself that the job died. A negative one never does.
var reach = [task + 1]struct{ explains, ends int }{
	noise: {-1, -1}, hint: {5, -1}, setup: {10, -1}, logged: {30, 1}, caught: {200, 4}, stopped: {60, 8}, task: {1 << 30, 8},
}

// extent measures a job's ordinary output: all that is not an error or its debris.
type extent struct{ lines, bytes, steps int }

// outcome is what the errors so far say of the job's fate.
type outcome struct {
	output extent
	step   int64
	// stepLine is how many lines of output came before the last step.
	stepLine int
	// standing are the errors that the job has not outlived. A live log has told them all, and a saved one holds back those from sent on.
	standing []*report
	sent     int
	// confirmed says that a launcher or the scheduler has seen a process die since the first of them.
	confirmed bool
	// survived is the first error of those that the job last seemed to outlive.
	survived  *report
	survivals int
	// suspects are the latest of each force, and firstSetup the first since the job last stepped.
	suspects   [task + 1]*report
	firstSetup *report
	// habits are the messages that the job has printed and gone on from.
	habits map[string]*report
	// watchUntil is the line of output up to which it matters what a line says.
	watchUntil int
	told       map[event.ErrorClass]int
	launched   bool
}

func (l *Log) saved() bool { return l.options.Now == nil }

// settle weighs a report that has all its lines.
func (l *Log) settle(r *report) {
	d := &l.errors
	r.complete()
	if r.force == fatal && r.class == event.ClassException && d.survivals >= manySurvivals && r.rank == noRank {
		r.force = caught
	}
	switch r.force {
	case noise:
	case peer:
		if len(d.standing) == 0 {
			l.tell(r, event.BearingEcho)
		}
	case exit:
		l.settleExit(r)
		d.confirmed = true
	case fatal:
		l.tell(r, "")
	case verdict:
		l.tell(r, d.bearingOfVerdict(r))
		d.suspects, d.survived, d.confirmed = [task + 1]*report{}, nil, true
		l.releaseErrors()
	default:
		d.suspect(r)
	}
}

// bearingOfVerdict puts a kill for memory and a lost node before the errors that they set off, which come first in a log.
func (o *outcome) bearingOfVerdict(r *report) event.Bearing {
	// A process's own word on memory has the figures.
	better := func(s *report) bool { return s.class == r.class || s.class == event.ClassCUDAOOM }
	if (r.class == event.ClassHostOOM || r.class == event.ClassNodeFailure) && len(o.standing) > 0 && !slices.ContainsFunc(o.standing, better) {
		return event.BearingRoot
	}
	return ""
}

// suspect keeps an error in case the job dies on it.
func (o *outcome) suspect(r *report) {
	if r.force == setup && o.firstSetup == nil {
		o.firstSetup = r
	}
	if r.force == logged || r.force == caught {
		key := lettersOf(r.head, 32)
		if first := o.habits[key]; first != nil && (first.at != r.at || first.head != r.head) {
			o.suspects[r.force], r.force = nil, hint
		} else if len(o.habits) < maxHabits {
			if o.habits == nil {
				o.habits = map[string]*report{}
			}
			o.habits[key] = &report{head: r.head, at: r.at}
		}
	}
	// Of errors that come together, the first is the cause.
	if first := o.suspects[r.force]; first != nil && r.force > setup && first.at == r.at {
		if first.head != r.head && !slices.Contains(first.details, r.head) && len(first.details) < maxDetails {
			first.details = append(first.details, clip([]byte(r.head), maxDetailBytes))
		}
		return
	}
	o.suspects[r.force], o.watchUntil = r, o.output.lines+reach[caught].explains
}

// explanation returns the likeliest cause of a failure that is known to have just happened.
func (o *outcome) explanation() *report {
	if r := o.survived; r != nil && r.force == fatal && o.mayHaveDiedOf(r) {
		return r
	}
	var best *report
	for _, r := range slices.Backward(o.suspects[:]) {
		if r == nil || o.output.lines-r.at.lines > reach[r.force].explains || o.output.steps-r.at.steps > 1 && r.force != task {
			continue
		}
		// A stronger suspect gives way to one that came well after it.
		if best == nil || r.force > setup && best.force != task && r.at.lines-best.at.lines > reach[best.force].ends {
			best = r
		}
	}
	return best
}

// mayHaveDiedOf reports whether the steps since an error can have been flushed at the exit, or be another rank's.
// A process that made steps and then had more to say was alive.
func (o *outcome) mayHaveDiedOf(r *report) bool {
	if since := o.output.bytes - r.at.bytes; r.overtook || since > bufferedBytes {
		return r.overtook && since <= pipeBytes+bufferedBytes
	}
	spokeAfterSteps := r.plain() && o.output.lines > o.stepLine+1
	return r.buffered || o.output.steps-r.at.steps <= 1 || r.at.steps > 0 && !spokeAfterSteps
}

// settleExit takes the word that a process has died, which is an error only where nothing else explains it.
func (l *Log) settleExit(r *report) {
	d := &l.errors
	text := []byte(r.text())
	sudden := r.class == event.ClassSignal && !byAbort.Match(text)
	own := slices.IndexFunc(d.standing, func(s *report) bool { return s.force >= fatal })
	if own >= 0 {
		l.believeLauncher(r, d.standing[own], sudden)
		return
	}
	if suspect := d.explanation(); suspect != nil && !sudden {
		cause := *suspect
		if cause.force < fatal && !r.root && r.class != event.ClassException {
			cause.addDetail(clip([]byte(r.head), maxDetailBytes))
		}
		cause.force = fatal
		if cause.rank == noRank && r.root {
			cause.rank, cause.node = r.rank, r.node
		}
		l.tell(&cause, "")
		return
	}
	if n := len(d.standing); n > 0 && r.launcher && d.standing[n-1].rank == noRank {
		d.standing[n-1].rank, d.standing[n-1].node = r.rank, r.node
	}
	// Launchers kill the other ranks when one dies, so a kill gives way to any other signal.
	outranks := func(s *report) bool {
		return r.root || r.class == event.ClassSignal && (s.class != event.ClassSignal || byKill.MatchString(s.text()) && !byKill.Match(text))
	}
	switch {
	case len(d.standing) == 0 && r.class == event.ClassSignal && !r.root:
		l.tell(r, "")
	case len(d.standing) == 0 && !r.root:
		r.details = append(r.details, r.before...)
		if r.class == event.ClassException {
			r.class = event.ClassFailed
		}
		l.tell(r, event.BearingEcho)
	case r.class == event.ClassSignal && (len(d.standing) == 0 || outranks(d.standing[len(d.standing)-1])):
		l.tell(r, event.BearingRoot)
	case len(d.standing) == 0:
		l.tell(r, event.BearingEcho)
	}
}

// believeLauncher puts the rank that a launcher names as the first to fail before the rank that was first to print an error.
func (l *Log) believeLauncher(r, first *report, sudden bool) {
	if r.root && first.force != verdict && (first.rank == r.rank || first.rank == noRank && !sudden) {
		first.rank, first.node = r.rank, r.node
	}
	if !r.root || first.force == verdict || first.rank == noRank || first.rank == r.rank || !catchable(first.class) {
		return
	}
	if i := slices.IndexFunc(l.errors.standing, func(s *report) bool { return s.force == fatal && s.rank == r.rank }); i >= 0 {
		if own := *l.errors.standing[i]; lettersOf(own.head, 32) != lettersOf(first.head, 32) {
			own.node = r.node
			l.tell(&own, event.BearingRoot)
		}
	} else if sudden {
		l.tell(r, event.BearingRoot)
	}
}

// leadsTo reports whether a failure of the setup can be the cause of an error.
func (r *report) leadsTo(later *report) bool {
	if strings.Contains(r.head, ": cd: ") {
		return strings.Contains(later.head, "No such file")
	}
	return containsAny([]byte(later.head), "No module named", "command not found", ": not found", "shared object", "execve", "no package called")
}

// tell makes an error stand. A saved log holds it back, to see what follows.
func (l *Log) tell(r *report, bearing event.Bearing) {
	d := &l.errors
	repeats := func(s *report) bool {
		return s.class == r.class && max(s.rank, 0) == max(r.rank, 0) && (s.head == r.head || r.class != event.ClassException) && s.force >= r.force
	}
	if d.told[r.class] >= maxErrorsOfClass || bearing != event.BearingRoot && slices.ContainsFunc(d.standing, repeats) {
		return
	}
	if d.told == nil {
		d.told = map[event.ErrorClass]int{}
	}
	d.told[r.class]++
	if s := d.firstSetup; s != nil && s != r && s.leadsTo(r) {
		r.earlier = clip([]byte(strings.Join(append([]string{s.head}, s.details...), " ")), maxDetailBytes)
	}
	// What is held back and is now explained is never told.
	held := slices.DeleteFunc(d.standing[d.sent:], func(s *report) bool {
		return bearing == event.BearingRoot || s.bearing == event.BearingEcho && r.force == fatal
	})
	r.bearing = bearing
	if !l.saved() {
		r.told = l.options.Now()
	}
	d.standing = append(d.standing[:d.sent+len(held)], r)
	if !l.saved() && !l.awaitsExit() {
		l.releaseErrors()
	}
}

func (l *Log) releaseErrors() {
	d := &l.errors
	for ; d.sent < len(d.standing); d.sent++ {
		l.send(d.standing[d.sent].event())
	}
}

// finished matches a program's own word that it has done its work. A batch script's closing echo proves nothing.
var finished, scriptsEcho = newPattern(`(?i)\b(success|complete|finished|done\b|saved|best )`), regexp.MustCompile(`(?i)\bjobs?\b| at |\d\d:\d\d:\d\d [A-Z\d]{3}`)

// takeOutput notes a line that is no error, and so shows the job going on.
func (l *Log) takeOutput(text []byte) {
	d := &l.errors
	if (len(d.standing) > 0 || len(d.open) > 0 || d.output.lines < d.watchUntil) && debris(text) {
		return
	}
	d.output.lines++
	d.output.bytes += min(len(text), 200)
	if d.output.lines < d.watchUntil || len(d.open) > 0 {
		for _, r := range append(slices.Clip(d.open), d.suspects[logged], d.suspects[caught], d.survived) {
			if r != nil && d.output.lines-r.at.lines <= reach[caught].ends && d.recent.match(finished, text) && !scriptsEcho.Match(text) {
				r.finishedAfter = true
			}
		}
	}
	if len(d.standing)+len(d.open) > 0 {
		l.noteHandler(text)
	}
	if len(d.standing) == 0 {
		return
	}
	limit := bufferedBytes
	if d.confirmed {
		limit *= 4
	}
	if d.output.bytes-d.standing[len(d.standing)-1].at.bytes > limit && !slices.ContainsFunc(d.standing, (*report).final) {
		if d.sent > 0 {
			l.send(event.Event{Type: event.TypeHeartbeat, Bearing: event.BearingOutlived})
		}
		d.outlive()
		clear(d.told)
	}
}

func (r *report) final() bool { return r.force == verdict || !catchable(r.class) }

func (o *outcome) outlive() {
	if len(o.standing) > 0 {
		o.survived, o.watchUntil = o.standing[0], o.output.lines+reach[caught].ends
		if !o.confirmed {
			o.survivals++
		}
	}
	o.standing, o.sent, o.confirmed = nil, 0, false
}

// stepAfterErrors comes before each step is told. The step shows that a saved log's plain exceptions were caught.
func (l *Log) stepAfterErrors(step int64) {
	d := &l.errors
	if step == d.step && d.output.steps > 0 {
		return // a bar is drawn once more as its process ends
	}
	l.settleErrors()
	if d.confirmed || slices.ContainsFunc(d.standing, func(r *report) bool { return r.class != event.ClassException }) {
		l.releaseErrors()
	}
	d.outlive()
	l.noteRace()
	d.step, d.stepLine, d.firstSetup = step, d.output.lines, nil
	d.output.steps++
	if d.output.steps%refillSteps == 0 {
		clear(d.told)
	}
}

// launch takes the first line with srun's label. A saved log's exceptions before it were the batch script's, which went on.
func (l *Log) launch() {
	d := &l.errors
	l.settleErrors()
	d.launched = true
	if d.sent == 0 && d.output.steps == 0 && !d.confirmed && !slices.ContainsFunc(d.standing, (*report).final) {
		d.standing = nil
	}
}

// restartErrors ends a run within a log. What stands then has ended that run.
func (l *Log) restartErrors() {
	l.settleErrors()
	l.releaseErrors()
	l.errors = errorReader{outcome: outcome{launched: l.errors.launched}}
}

// closeErrors takes the end of one output. A saved log that ends on a suspect has probably died of it, unless it is a server's.
func (l *Log) closeErrors() {
	d := &l.errors
	l.settleErrors()
	if !l.saved() || len(l.streams) > 0 {
		return
	}
	if r := d.lastWord(); r != nil && len(d.standing) == 0 && (l.phase != event.PhaseWaiting || r.force > caught) {
		// A file without steps may be standard error alone, and then says nothing of what came after.
		if r.force == fatal || r.force > logged && r.at.steps > 0 {
			l.tell(r, "")
		} else {
			l.tell(r, event.BearingPossible)
		}
	}
	if l.options.LastWords && len(d.standing) == 0 {
		if d.last.sayFinished() {
			l.send(event.Event{Type: event.TypeHeartbeat, Phase: event.PhaseDone, Bearing: event.BearingIfFailed})
		}
		if r := d.likeliestCause(); r != nil {
			l.tell(r, event.BearingIfFailed)
		}
	}
	l.releaseErrors()
}

var neededTool = regexp.MustCompile(`\b(nvcc|git|pip3?|spack): (command )?not found`)

// lastWord returns the error that the output ends on, if it does.
func (o *outcome) lastWord() *report {
	if r := o.survived; r != nil && r.force == fatal && !r.finishedAfter {
		redrawn := o.output.steps-r.at.steps == 1 && o.output.lines-r.at.lines <= reach[caught].ends && r.at.steps > 0
		if redrawn || r.buffered && o.output.bytes-r.at.bytes <= bufferedBytes/2 {
			return r
		}
	}
	for _, r := range slices.Backward(o.suspects[:]) {
		if r != nil && !r.finishedAfter && o.output.lines-r.at.lines <= reach[r.force].ends && o.output.steps-r.at.steps <= min(r.at.steps, 1) {
			return r
		}
	}
	// A tool that a job can often do without was needed, if its module failed to load and the output ends there.
	if r, s := o.suspects[hint], o.firstSetup; r != nil && s != nil && r.at.lines == o.output.lines && r.at.steps == 0 && s.leadsTo(r) && neededTool.MatchString(r.head) {
		return r
	}
	return nil
}

// Failed says that the job is known to have failed. Unless an error stands, it tells the likeliest one,
// or else the last lines as an error of class failed. An error that is read later overrules either.
func (l *Log) Failed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	d := &l.errors
	l.settleErrors()
	l.series.release()
	if r := d.likeliestCause(); r != nil {
		l.tell(r, event.BearingEcho)
	}
	l.releaseErrors()
}

// likeliestCause is for a job that has failed. It returns nothing if an error stands.
func (d *errorReader) likeliestCause() *report {
	if len(d.standing) > 0 {
		return nil
	}
	if cause := d.explanation(); cause != nil {
		return cause
	}
	if lines := d.last.meaningful(); len(lines) > 0 {
		return &report{force: exit, class: event.ClassFailed, head: lines[0], details: lines[1:]}
	}
	return nil
}

// lettersOf returns the start of a text without its numbers, which is the same for lines of one kind.
func lettersOf(text string, limit int) string {
	letters := bytes.Map(func(r rune) rune {
		if r < 'A' || r > 'z' {
			return -1
		}
		return r
	}, []byte(text))
	return string(letters[:min(len(letters), limit)])
}

package trainlog

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// force is how surely an error means that the job is over. Up to task, an error is only a suspect.
type force uint8

const (
	// noise never explains a failure: a finaliser's exception, a retry.
	noise force = iota
	// hint explains a failure that is known to have followed it: a thread's exception, a failed cp.
	hint
	// setup is a failure to prepare the environment, which may explain a later missing module.
	setup
	// logged is a line that calls itself an error.
	logged
	// caught is an exception that the program printed itself.
	caught
	// stopped is a command that failed, in a script that may go on.
	stopped
	// task is a failed part of a workflow, whose engine says much later whether it gave up.
	task
	// peer is the loss of another process.
	peer
	// exit is a launcher's or a shell's word that a process has died.
	exit
	// fatal is a process's own last word.
	fatal
	// verdict is the scheduler's word on the job.
	verdict
)

const (
	maxErrorBytes = 1 << 10
	// maxDetails lines of at most maxDetailBytes follow an error's first.
	maxDetails, maxDetailBytes = 4, 400
	// detailReach is how many lines after an error may still belong to it.
	detailReach = 16
)

// report is one error, with the lines that belong to it.
type report struct {
	force   force
	class   event.ErrorClass
	bearing event.Bearing
	shape

	head    string
	details []string
	// cause is the first exception of a chain, and earlier a failure of the setup.
	cause, earlier string
	place          place
	// before are the log's last lines before it.
	before []string

	// writer is the rank whose output it came in, and rank the one that it is about.
	writer, rank int
	node         string
	time         time.Time
	at           extent

	prefix    linePrefix
	openUntil int
	// broken is set once a line that is not its own has followed it.
	broken bool
	// buffered says that the process's standard output may come after its traceback.
	buffered bool
	// told is when a live log came to it, and overtook says that the steps read since may be older than it.
	told     time.Time
	overtook bool
	// finishedAfter says that the program went on to report its work done.
	finishedAfter bool
}

// shape says which lines around an error's first belong to it. Indented lines straight after it always do.
type shape struct {
	// more is how many lines follow, whatever they say.
	more int
	// digest is how many lines follow, of which those that speak of an error are kept.
	digest int
	// stackFirst says that a stack comes before those lines, as TensorFlow prints it. The digest ends with it.
	stackFirst bool
	// leadIn takes the line before it too.
	leadIn bool
	// launcher marks a report that names the rank and the node that failed, and root one that names the first to fail.
	launcher, root bool
}

func clip(text []byte, limit int) string {
	text = bytes.TrimSpace(text)
	return strings.ToValidUTF8(string(text[:min(len(text), limit)]), "")
}

// quotesOthers reports whether the line is another program's output, which a workflow engine shows within its own report.
func (r *report) quotesOthers(text []byte) bool {
	return r.digest > 0 && r.force >= task && indented(text)
}

// owns reports whether a line can belong to the report, though it could begin the next one.
func (r *report) owns(next *report, text []byte) bool {
	if next == nil || r.launcher && r.more > 0 || r.stackFirst && r.digest > 0 && next.place.frame == "" {
		return true
	}
	continues := r.more > 0 || r.digest > 0 || indented(text) && !r.broken
	return continues && next.force <= stopped && next.force < r.force && next.head != r.head
}

var (
	speaksOfError = newPattern(`(?i)(error|exception|fatal)\b.*\w|not found|no such|cannot |denied|killed|exceed|out of memory|^\s*(log|work dir): \S|Check script|starting at`)
	// continuation matches how the further lines of a message begin, where they are not indented.
	continuation = regexp.MustCompile(`^(Make sure|Please |You (can|may|need|must)|Try |Hint|Cannot access|Last error|nccl\w+: |Original error)`)
	reportField  = regexp.MustCompile(`^\s+(host|rank|exitcode) +: |: Signal \d`)
	// stackLine matches what tells nothing without the source: carets, and frames of other languages than Python.
	stackLine = newPattern(`^[\s^~]*$|^\s*(at |from |@ |\[ ?\d+\] |#\d+ |frame #|\.\.\. \d+ more)`)
)

// gather takes a line that follows the report's first, and reports whether it belongs to it.
func (r *report) gather(text []byte, recent *memo) bool {
	words := bytes.Trim(text, " \t|=-*%#!_+")
	keep, belongs := false, indented(text) && !r.broken
	switch {
	case len(words) == 0:
		// A rule that is drawn under a message ends it.
		if len(r.details) > 0 && !bytes.HasPrefix(bytes.TrimSpace(text), []byte("|")) {
			r.more = 0
		}
		return true
	case r.stackFirst && (indented(text) || containsAny(text, "Detected at node", "Node: '", "<stack traces")):
		return true
	case r.stackFirst:
		r.stackFirst, r.digest = false, 0
		return r.gather(text, recent)
	case r.root:
		keep = reportField.Match(text)
	case recent.match(stackLine, text):
		r.place.noteJavaFrame(text)
		return true
	case r.more > 0:
		r.more--
		keep, belongs = true, true
	case r.digest > 0:
		keep = recent.match(speaksOfError, text) && !containsAny(text, "WARNING", "raise ", `File "`)
		belongs = keep || indented(text)
	default:
		belongs = belongs || !r.broken && continuation.Match(text)
		keep = belongs && r.force > logged
	}
	r.broken = r.broken || !belongs
	if keep {
		r.addDetail(clip(words, maxDetailBytes))
	}
	return belongs
}

// addDetail keeps the first lines of a message, and of a digest also the last, which is where a traceback has its error.
func (r *report) addDetail(detail string) {
	switch {
	case slices.Contains(r.details, detail):
	case len(r.details) < maxDetails:
		r.details = append(r.details, detail)
	case r.digest > 0:
		r.details = append(slices.Delete(r.details, 1, 2), detail)
	}
}

var (
	failedRank = regexp.MustCompile(`(?i)\b(?:rank|process) +:? ?(\d{1,6})\b`)
	failedNode = regexp.MustCompile(`(?:RUNNING AT|on node|host +:) ([A-Za-z][\w-]{0,62})`)
	// byRequest matches a process's death by a signal that asks it to end, and byFault one by a signal that does not.
	byRequest = regexp.MustCompile(`SIG(TERM|INT|HUP)\b|(?i:signal:?) (15|2|1)\b|code ?[:=] -(15|2|1)\b`)
	byFault   = regexp.MustCompile(`SIG(KILL|SEGV|ABRT|BUS|ILL|FPE)\b|(?i:signal:?) \d|code *[:=] -\d|EXIT CODE: (9|11|13[4-9])\b`)
	byKill    = regexp.MustCompile(`Killed|SIGKILL|(?i:signal:?) 9\b|[:=] -9\b`)
	byAbort   = regexp.MustCompile(`Abort|SIGABRT|(?i:signal:?) 6\b|[:=] -6\b`)
)

// complete works out what needs all of the report's lines.
func (r *report) complete() {
	if r.leadIn && len(r.before) > 0 {
		r.details = append(r.details, r.before[len(r.before)-1])
	}
	if r.root && len(r.details) > 0 {
		// The last field says how the process ended.
		r.head += " " + r.details[len(r.details)-1]
		r.details = r.details[:len(r.details)-1]
	}
	text := []byte(r.text())
	if r.force == exit && r.class == event.ClassException && byFault.Match(text) {
		r.class = event.ClassSignal
	}
	if r.force == exit && byRequest.Match(text) {
		// A launcher ends its other processes so too, and then the error that it acts on overrules this.
		r.force, r.class = stopped, event.ClassCancelled
	}
	if r.class == event.ClassException {
		r.class = classOf(text)
	}
	if !r.launcher {
		return
	}
	if found := failedRank.FindSubmatch(text); found != nil {
		r.rank, _ = strconv.Atoi(string(found[1]))
	}
	if found := failedNode.FindSubmatch(text); found != nil {
		r.node = string(found[1])
	}
}

// text is the error as it is quoted.
func (r *report) text() string {
	lines := append([]string{r.head}, r.details...)
	if r.cause != "" {
		lines = append(lines, "Caused by: "+r.cause)
	}
	if r.earlier != "" {
		lines = append(lines, "Earlier: "+r.earlier)
	}
	if r.place.frame != "" {
		lines = append(lines, "  "+r.place.frame)
	}
	return strings.Join(lines, "\n")
}

func (r *report) event() event.Event {
	return event.Event{Type: event.TypeError, Time: r.time, Class: r.class, Bearing: r.bearing, Rank: max(r.rank, 0), Node: r.node, Text: r.text()}
}

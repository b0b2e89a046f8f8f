package trainlog

import (
	"bytes"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	// maxErrorsOfClass is how many errors of one class are told until the training has gone on for refillSteps.
	maxErrorsOfClass = 16
	refillSteps      = 10
	maxErrorBytes    = 1 << 10
	// tracebackReach is how many lines of its own rank a traceback may take.
	tracebackReach = 1000
)

// errorReader finds the lines that say why a job died.
type errorReader struct {
	// tracebacks are the ones in progress, by rank.
	tracebacks map[int]*traceback
	// excuse counts down the lines in which a traceback was announced as harmless.
	excuse int
	told   map[event.ErrorClass]int
	seen   []errorKey
	steps  int
}

type traceback struct {
	lines   int
	excused bool
	// place is the innermost frame so far, or with own the innermost outside any installed package.
	place string
	own   bool
}

func (t *traceback) noteFrame(text []byte) {
	at := bytes.Index(text, []byte(`File "`))
	if at < 0 || !bytes.Contains(text[at:], []byte(`", line `)) {
		return
	}
	if own := !containsAny(text, "-packages/", "/lib/python", `File "<`); own || !t.own {
		t.place, t.own = strings.ToValidUTF8(string(bytes.TrimSpace(text[at:min(len(text), at+maxErrorBytes)])), ""), own
	}
}

type errorKey struct {
	class event.ErrorClass
	rank  int
	text  string
}

func (d *errorReader) progress() {
	d.seen = d.seen[:0]
	if d.steps++; d.steps%refillSteps == 0 {
		clear(d.told)
	}
}

func containsAny(text []byte, phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return bytes.Contains(text, []byte(phrase)) })
}

// signsOfError pick the lines that are worth judging.
var signsOfError = anyOf("rror", "ERROR", "xception", "Traceback", "atchdog", "NCCL WARN", "Killed", "PBS", "exitcode",
	"Segmentation", "core dumped", "of memory", "what():", "etry", "Cgroup", "on signal", "srun: ", "access fault", "MPI_ABORT", "topping training", "Terminating process")

func (l *Log) takeError(ln line, namedRank int) {
	d := &l.errors
	d.excuse--
	open := d.tracebacks[ln.rank]
	if open != nil {
		open.noteFrame(ln.text)
		if open.lines++; open.lines > tracebackReach {
			delete(d.tracebacks, ln.rank)
		}
	} else if !signsOfError.in(ln.text) {
		return
	}
	text, class, echo := d.judge(ln, open)
	if class == "" || echo && len(d.seen) > 0 {
		return
	}
	rank := ln.rank
	if rank == noRank || ln.label && namedRank != noRank && class != event.ClassNCCLTimeout {
		rank = namedRank
	}
	text = bytes.TrimSpace(text)
	key := errorKey{class, max(rank, 0), strings.ToValidUTF8(string(text[:min(len(text), maxErrorBytes)]), "")}
	repeated := func(k errorKey) bool {
		return k == key || k.class == class && k.rank == key.rank && class != event.ClassException
	}
	if d.told[class] >= maxErrorsOfClass || slices.ContainsFunc(d.seen, repeated) {
		return
	}
	// The step before the error goes first, and may refill the allowance.
	l.series.release()
	if d.told == nil {
		d.told = map[event.ErrorClass]int{}
	}
	d.told[class]++
	d.seen = append(d.seen, key)
	e := event.Event{Type: event.TypeError, Class: class, Rank: key.rank, Text: key.text}
	// A plain exception, such as a bare StopIteration, says little without its place in the code.
	if class == event.ClassException && open != nil && open.place != "" {
		e.Text += "\n  " + open.place
	}
	if s := l.stampOf(ln); s.dated {
		e.Time = s.time
	}
	l.send(e)
}

// judge returns the error in a line, if there is one. An echo is a launcher's report of an earlier error.
func (d *errorReader) judge(ln line, open *traceback) (text []byte, class event.ErrorClass, echo bool) {
	if schedulerStart(ln.text) == 0 {
		class = classify(schedulerRules, ln.text)
		return ln.text, class, class == event.ClassSignal || class == event.ClassException
	}
	text = withoutStamp(ln.text)
	if before, _, found := bytes.Cut(text, []byte("Traceback (most recent call last):")); found {
		if d.tracebacks == nil || len(d.tracebacks) >= maxRanks {
			d.tracebacks = map[int]*traceback{}
		}
		if !harmless(before) && !containsAny(before, "'", `"`) {
			d.tracebacks[ln.rank] = &traceback{excused: d.excuse > 0}
		}
		return nil, "", false
	}
	if name, raised := exception(text, open != nil); raised != nil {
		delete(d.tracebacks, ln.rank)
		if open != nil && open.excused || open == nil && retrying(raised) {
			return nil, "", false
		}
		class, echo = exceptionClass(name, raised)
		return raised, class, echo
	}
	if retrying(text) || containsAny(text, "Exception ignored", "--- Logging error") {
		d.excuse = 2
		return nil, "", false
	}
	class, echo = fatalLine(text)
	return text, class, echo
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

func retrying(text []byte) bool {
	return containsAny(text, "etrying", "ill retry", "etry in ", "kipping", "alling back", "rying again")
}

// harmless reports whether a logger marked the text as less than an error.
func harmless(text []byte) bool {
	glog := bytes.TrimLeft(text, "[")
	level := at(glog, 0) == 'W' || at(glog, 0) == 'I'
	return level && (fits(glog, 1, "999") || at(glog, 1) == ' ') ||
		containsAny(text, "WARNING", "Warning", "warning", "[WARN", "INFO", "DEBUG", ": W ", ": I ")
}

// exception finds Python's "module.SomeError: message". Within a traceback it may lack the
// message or the usual ending, or stand behind a logger's prefix.
func exception(text []byte, inTraceback bool) (name string, raised []byte) {
	if at(text, 0) == ' ' || at(text, 0) == '\t' {
		return "", nil
	}
	i := bytes.Index(text, []byte("Error: "))
	if i < 0 && bytes.HasSuffix(text, []byte("Error")) && bytes.Count(text, []byte(" ")) == 1 && bytes.Contains(text, []byte(": ")) {
		i = len(text) - len("Error") // no message, behind the host name that pdsh puts first
	}
	if inTraceback && i > 0 && !containsAny(text[:i], "raise ", `"`, "'", "   ") {
		text = text[bytes.LastIndexByte(text[:i], ' ')+1:]
	}
	end := 0
	for c := at(text, end); isLetter(c) || c == '.' || c == '_' || end > 0 && isDigit(c); c = at(text, end) {
		end++
	}
	name = string(text[bytes.LastIndexByte(text[:end], '.')+1 : end])
	if name == "" || name[0] < 'A' || name[0] > 'Z' || end < len(text) && text[end] != ':' || strings.HasSuffix(name, "Warning") {
		return "", nil
	}
	usual := name != "Error" && (strings.HasSuffix(name, "Error") || strings.HasSuffix(name, "Exception"))
	camel := len(wordsOf(name)) > 1 || len(name) < end
	if usual && end < len(text) || inTraceback && (usual || camel) {
		return name, text
	}
	return "", nil
}

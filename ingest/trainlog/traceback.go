package trainlog

import (
	"bytes"
	"cmp"
	"regexp"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/diagnosis"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// strayLines is how many lines that are not a traceback's may follow its last frame before it is given up.
const strayLines = 40

// traceback is a Python traceback that has not come to its exception.
type traceback struct {
	// force is fatal until something shows that the exception was caught. With decided, the frames no longer change it.
	force   force
	decided bool
	prefix  linePrefix
	place   place
	// cause is the exception before it in a chain, and wrapper the one that carries it from another process.
	cause, wrapper *report
	// importing is the installed package that was being imported, below the job's last own frame.
	importing string
	// awaited marks one that a chain has promised, and that has not begun.
	awaited  bool
	buffered bool
	stray    int
}

// place is the innermost frame so far, or with own the innermost in the job's own code.
type place struct {
	frame string
	own   bool
}

func (p place) or(other place) place {
	if p.own || p.frame != "" && !other.own {
		return p
	}
	return other
}

var javaFrame = regexp.MustCompile(`^\s+at [\w.$<>]+\(\w+\.(java|scala|kt):\d+\)`)

func (p *place) noteJavaFrame(text []byte) {
	if p.frame == "" && javaFrame.Match(text) && !containsAny(text, "at java.", "at sun.", "at scala.", "at org.apache.") {
		*p = place{clip(text, maxDetailBytes), true}
	}
}

// linePrefix is what a logger put before a traceback's first line, and may put before the others.
type linePrefix []byte

// cut drops the prefix, whose numbers may differ, from a line that has it.
func (p linePrefix) cut(text []byte) []byte {
	if len(text) < len(p) {
		return text
	}
	for i, c := range p {
		if text[i] != c && (!isDigit(c) || !isDigit(text[i])) {
			return text
		}
	}
	return text[len(p):]
}

// framePatterns match a frame as Python, Rich and IPython print it.
var framePatterns = []*regexp.Regexp{
	regexp.MustCompile(`File "([^"]+)", line (\d+)(?:, in (\S+))?`),
	regexp.MustCompile(`^│ (\S+\.py):(\d+) in (\S+)`),
	regexp.MustCompile(`^File (\S+\.py):(\d+)(?:, in ([\w.]+))?`),
}

// The signs of a traceback's outermost frame.
var (
	// startsProcess marks a process that is not a script's.
	startsProcess = []string{"runpy", "multiprocessing/process.py", "multiprocess/process.py", "/spawn.py", "/forkserver.py"}
	helperScript  = regexp.MustCompile(`/(bin|condabin|lib)/` + helpers + `$`)
	finaliser     = []string{"in __del__", "in _run_finalizers", "in _exitfunc", "in _exit_function", "weakref.py", "resource_tracker.py", "resource_sharer.py", "/logging/"}
	// survivor marks the libraries whose business it is to outlive an exception: threads, servers, notebooks, sweeps.
	survivor = []string{
		"threading.py", "queues.py", "socketserver.py", "/asyncio/", "/http/", "/wsgiref/", "/tornado/", "/jupyter", "/notebook/", "/ipykernel/", "/zmq/",
		"/uvicorn/", "/starlette/", "/werkzeug/", "/flask/", "/gunicorn/", "/aiohttp/", "/websockets/", "/gradio/", "/streamlit/", "/entrypoints/",
		"/optuna/", "/sklearn/", "/wandb/", "/tensorboard", "/ray/", "/distributed/", "/flwr/",
	}
)

// noteFrame reports whether the line is a frame. A traceback starts at the frame that caught it, so the first shows whether any did.
func (t *traceback) noteFrame(text []byte) bool {
	if !containsAny(text, `File "`, ".py:") {
		return false
	}
	for style, pattern := range framePatterns {
		found := pattern.FindSubmatch(text)
		if found == nil {
			continue
		}
		frame := `File "` + clip(found[1], maxDetailBytes) + `", line ` + clip(found[2], 9)
		function := clip(found[3], 100)
		if function != "" {
			frame += ", in " + function
		}
		own := diagnosis.OwnCode(string(found[1]))
		t.place, t.stray = place{frame, own}.or(t.place), 0
		if _, path, installed := strings.Cut(string(found[1]), "-packages/"); own {
			t.importing = ""
		} else if installed && function == "<module>" && t.place.own {
			t.importing, _, _ = strings.Cut(clip([]byte(path), 100), "/")
		}
		if t.decided || style > 0 {
			return true
		}
		t.decided = true
		switch {
		case helperScript.Match(found[1]):
			t.force = min(t.force, setup)
		case containsAny(text, startsProcess...):
			t.buffered = strings.Contains(frame, "runpy")
		case function == "" || function == "<module>" && !strings.Contains(frame, "-packages/"):
		case containsAny(text, finaliser...):
			t.force = noise
		case !own && containsAny(text, survivor...):
			t.force = min(t.force, hint)
		default:
			t.force = min(t.force, caught)
		}
		return true
	}
	return false
}

// carriesAnother marks the exceptions that pass on a worker's or a notebook's, whose traceback follows.
var (
	carriesACell   = []string{"CellExecutionError", "PapermillExecutionError"}
	carriesAnother = append([]string{": Caught ", "ProcessRaisedException", "RayTaskError", "ExceptionGroup: ", "error raised in its creation task"}, carriesACell...)
)

// readPython follows tracebacks. It returns a report at the exception, and whether the line was a traceback's.
func (d *errorReader) readPython(text []byte, ln line, previous *report, relayed bool) (*report, bool) {
	t := d.tracebacks[ln.rank]
	if t != nil && !t.awaited {
		text = t.prefix.cut(text)
	}
	before, _, header := bytes.Cut(text, []byte("Traceback (most recent call"))
	frame := !header && (t == nil || t.awaited) && bytes.Contains(text, []byte(`File "`))
	switch {
	case containsAny(text, "the above exception, another", "The above exception was the direct cause"):
		d.reopen(previous)
		d.track(ln.rank, &traceback{force: fatal, cause: previous, awaited: true})
		return nil, true
	case previous != nil && (header || frame) && containsAny([]byte(previous.head), carriesAnother...):
		d.reopen(previous)
		t = &traceback{force: previous.force, decided: true, prefix: previous.prefix, wrapper: previous}
		d.track(ln.rank, t)
		t.noteFrame(text)
		return nil, true
	case header && !bytes.ContainsAny(before, `'"`):
		if previous != nil && previous.force == logged && !previous.broken {
			// The logger's line only introduces the traceback.
			d.reopen(previous)
		}
		d.track(ln.rank, d.startTraceback(t, text, before, relayed))
		return nil, true
	case frame && !relayed && !bytes.Contains(text, []byte(" in ")):
		// A script that does not compile has one frame, and no heading.
		t = &traceback{force: fatal}
		if t.noteFrame(text) {
			d.track(ln.rank, t)
			return nil, true
		}
		return nil, false
	case t == nil:
		return nil, false
	case t.noteFrame(text):
		return nil, true
	}
	if raised := exception(text, true); raised != nil {
		delete(d.tracebacks, ln.rank)
		return t.report(raised), true
	}
	own := indented(text) || bytes.HasPrefix(text, []byte("│"))
	t.stray++
	if t.stray > strayLines {
		delete(d.tracebacks, ln.rank)
		if t.wrapper != nil {
			return t.wrapper, true
		}
	}
	return nil, own
}

func (d *errorReader) startTraceback(unfinished *traceback, text, before []byte, relayed bool) *traceback {
	t := &traceback{force: fatal, prefix: bytes.Clone(before[:min(len(before), 2*stampReach)])}
	if unfinished != nil {
		t.cause = unfinished.cause
	}
	switch {
	case harmless(before):
		t.force = noise
	case t.cause != nil && t.cause.force == noise:
		t.force = noise
	case d.lines <= d.announcedUntil:
		t.force, t.decided = d.announced, true
	case bytes.Contains(text, []byte("WITHOUT Sacred")), t.cause != nil && t.cause.force == fatal && !t.cause.place.own:
		t.decided = true
	}
	if relayed {
		t.force = min(t.force, caught)
	}
	return t
}

func (d *errorReader) track(rank int, t *traceback) {
	if d.tracebacks == nil || len(d.tracebacks) >= maxRanks {
		d.tracebacks = map[int]*traceback{}
	}
	d.tracebacks[rank] = t
}

func (t *traceback) report(raised []byte) *report {
	r := exceptionReport(raised, t.force)
	r.prefix, r.place, r.buffered = t.prefix, t.place, t.buffered
	if t.importing != "" && containsAny(raised, "TypeError", "AttributeError", "SyntaxError") {
		r.addDetail("While importing " + strings.TrimSuffix(t.importing, ".py"))
	}
	if w := t.wrapper; w != nil {
		r.place, r.buffered = r.place.or(w.place), w.buffered
	}
	if c := t.cause; c != nil {
		r.place, r.cause = r.place.or(c.place), cmp.Or(c.cause, clip([]byte(c.head), maxDetailBytes))
		if c.class == event.ClassCancelled {
			r.class = c.class
		}
		if r.cause == r.head {
			// A pool raises its worker's exception again.
			r.cause, r.place = "", c.place.or(r.place)
		}
	}
	return r
}

// exceptionReport sorts an exception, whose force so far says only whether it was caught.
func exceptionReport(raised []byte, f force) *report {
	r := &report{head: untangled(clip(raised, maxErrorBytes)), class: classOf(raised), force: f}
	if strings.HasSuffix(r.head, ":") {
		r.more = 3
	}
	switch {
	case containsAny(raised, "root error(s) found"):
		r.more = 1
	case containsAny(raised, "Graph execution error"):
		r.more, r.digest, r.stackFirst = 1, 400, true
	case containsAny(raised, carriesACell...):
		r.digest = 200 // the notebook's cell comes before its traceback
	}
	switch {
	case bytes.HasPrefix(raised, []byte("KeyboardInterrupt")):
		r.class = event.ClassCancelled
	case containsAny(raised, "SignalException", "SystemExit", "Device or resource busy: '.nfs") && (f < fatal || !containsAny(raised, ".nfs")):
		r.force = noise
	case f == noise || f == setup:
	case containsAny(raised, childDied...) && f > hint:
		r.force, r.more = exit, 0
	case containsAny(raised, peerLost...) && f > hint:
		r.force = peer
	case !catchable(r.class):
		r.force = fatal
	}
	return r
}

// untangled mends "KeyErrorKeyError: : 'a”a'", which unbuffered ranks write when they fail together.
func untangled(head string) string {
	names, rest, found := strings.Cut(head, ": : ")
	if !found {
		return head
	}
	// A text that repeats itself is found again within two copies of it, one period on.
	once := func(text string) string {
		if text == "" {
			return ""
		}
		return text[:1+strings.Index((text + text)[1:], text)]
	}
	return once(names) + ": " + once(strings.TrimLeft(rest, ": "))
}

// bareException reads an exception that has no traceback. Unless a launcher signed it, the program may well have printed it itself.
func bareException(text []byte, ln line) *report {
	raised := exception(text, false)
	if raised == nil || containsAny(raised, retryPhrases...) || namedLikeAnException(raised) {
		return nil
	}
	if ln.rank != noRank || classOf(raised) != event.ClassException {
		return exceptionReport(raised, fatal)
	}
	return exceptionReport(raised, caught)
}

var (
	exceptionLine = regexp.MustCompile(`^((?:[\w<>]+\.)*)([A-Za-z_]\w*)(?:\([\w.]+\))?(:|\s*$)`)
	// exceptionWithin finds one behind other text: a logger's prefix, or another process's half line.
	exceptionWithin = regexp.MustCompile(`(?:\w+\.)*[A-Z]\w*(?:Error|Exception)(?:: |$)`)
	camelCase       = regexp.MustCompile(`^_?[A-Z]\w*[a-z][A-Z]`)
)

// exception finds Python's "module.SomeError: message". Within a traceback it may lack the message or the usual ending.
func exception(text []byte, inTraceback bool) []byte {
	if group := bytes.TrimLeft(text, " "); inTraceback && bytes.HasPrefix(group, []byte("| ")) {
		text = group[2:]
	}
	if found := exceptionLine.FindSubmatch(text); found != nil {
		name, dotted, message := string(found[2]), len(found[1]) > 0, string(found[3]) == ":"
		usual := (name != "Error" || dotted) && (strings.HasSuffix(name, "Error") || strings.HasSuffix(name, "Exception"))
		named := dotted && (name[0] <= 'Z' || strings.HasSuffix(name, "error") || name == "timeout") || camelCase.MatchString(name)
		if usual && message || inTraceback && (usual || named) {
			return text
		}
	}
	if !inTraceback || bytes.HasPrefix(text, []byte("   ")) || bytes.HasPrefix(text, []byte("│")) {
		return nil
	}
	if found := exceptionWithin.FindIndex(text); found != nil && !containsAny(text[:found[0]], "raise ", "except ", `"`, "'", "   ") {
		return text[found[0]:]
	}
	return nil
}

package trainlog

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"unicode"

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
		"Loop time of ", "Writing final coordinates", "lowest energy coordinates", "JOB DONE.", "PROGRAM ENDED AT",
	}},
	{event.PhaseWaiting, []string{
		"Control-C to stop this server", "Uvicorn running on", "Application startup complete", "Running on local URL", "* Running on http",
		"Started HTTPService", "server is fired up", "server is listening on", "HTTP server listening on", "Listening at: http",
		"view your Streamlit app", "aiting for debugger", "aiting for client to attach", "(Pdb) ", "ipdb> ",
	}},
}

// programs are the lines by which known programs show progress, where no name or table header says so.
// A pattern's groups are the step and the last step. Without any, each such line is one more step.
var programs = []struct {
	name, phrase string
	pattern      *regexp.Regexp
	even         bool
}{
	{"Amber", "NSTEP =", regexp.MustCompile(`^ NSTEP = *(\d+)`), true},
	{"NAMD", "ENERGY: ", regexp.MustCompile(`^ENERGY: +(\d+) `), true},
	{"CP2K", "MD| Step number", regexp.MustCompile(`number +(\d+)`), true},
	{"CP2K", "STEP NUMBER ", regexp.MustCompile(`^ STEP NUMBER += +(\d+)`), true},
	{"VASP", "DAV: ", regexp.MustCompile(`^DAV: +\d`), false},
	{"VASP", "RMM: ", regexp.MustCompile(`^RMM: +\d`), false},
	{"Quantum ESPRESSO", "iteration #", regexp.MustCompile(`^ +iteration # *\d+ +ecut`), false},
	{"OpenFOAM", "ExecutionTime = ", regexp.MustCompile(`^ExecutionTime = `), false},
	{"Gaussian", "SCF Done:", regexp.MustCompile(`^ SCF Done:`), false},
	{"ASE", "BFGS", regexp.MustCompile(`^L?BFGS\w*: +\d`), false},
	{"ASE", "FIRE: ", regexp.MustCompile(`^FIRE: +\d`), false},
	{"Snakemake", " steps (", regexp.MustCompile(`(\d+) of (\d+) steps \([\d.]+%\) done`), false},
	{"Nextflow", "Submitted process >", regexp.MustCompile(`\[\w\w/\w{6}\] Sub`), false},
	{"Nextflow", "executor >  ", regexp.MustCompile(`^executor >  .*\((\d+)\)`), false},
}

// The signs of a checkpoint that is being saved, of one that is whole, and of a resume.
var (
	savingSigns = []string{"aving ", "riting "}
	savedSigns  = []string{"aved ", "aved:", "written to"}
	resumeSigns = []string{"esuming ", "esumed ", "estoring states", "Continuing training from"}
)

var anyRemark = func() *phraseSet {
	phrases := slices.Concat(savingSigns, savedSigns, resumeSigns, []string{"OVERFLOW!", "radient overflow"})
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

// remarkable reports whether takeProgram or takeRemark could find anything in the line.
func remarkable(text []byte) bool { return len(text) <= 1<<10 && anyRemark.in(text) }

// takeProgram reports whether the line is a known program's sign of progress.
func (s *series) takeProgram(ln line) bool {
	for _, program := range programs {
		if !bytes.Contains(ln.text, []byte(program.phrase)) {
			continue
		}
		groups := program.pattern.FindSubmatch(ln.text)
		if groups == nil {
			continue
		}
		l, c := lead{standingProgram, program.name}, count{at: 1}
		if len(groups) > 1 {
			c.at, _ = whole(groups[1])
		} else if l == s.stage.lead && s.log.phase != event.PhaseDone {
			c.at = s.tally.at + 1
		}
		if len(groups) > 2 {
			c.total, _ = whole(groups[2])
		}
		s.count(l, event.WorkCompute, !program.even, c, ln)
		return true
	}
	return false
}

func (l *Log) takeRemark(ln line) {
	if bytes.Contains(ln.text, []byte("OVERFLOW!")) || bytes.Contains(ln.text, []byte("radient overflow")) {
		l.series.overflowed = true
	}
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

// checkpoint is a path that no event has carried yet.
type checkpoint struct {
	path string
	// whole says that the save is known to have ended.
	whole bool
}

// attach gives the event the path, once the save has ended or the job has gone on from it.
func (c *checkpoint) attach(e *event.Event) {
	if c.whole || e.Type == event.TypeStep || e.Phase == event.PhaseTrain || e.Phase == event.PhaseDone {
		e.Checkpoint, *c = c.path, checkpoint{}
	}
}

var (
	checkpointWord = regexp.MustCompile(`(?i)checkpoint|ckpt|\bmodel\b|weights|\bstates?\b|snapshot|\.pth?\b`)
	weightsFile    = regexp.MustCompile(`.\.(pth?|ckpt|safetensors|h5|hdf5|keras|bin|pkl|tar|cpt|chk|npz|zip|pdparams|model)$`)
	otherFile      = regexp.MustCompile(`\.[A-Za-z]{2,5}(:\d+)?$|^[\d/.]*$|://`)
)

func (l *Log) takeCheckpoint(text []byte) {
	resumes, saved := holds(text, resumeSigns), holds(text, savedSigns)
	if !resumes && !saved && !holds(text, savingSigns) {
		return
	}
	l.resuming = l.resuming || resumes
	if !checkpointWord.Match(text) {
		return
	}
	words := strings.FieldsFunc(strings.ToValidUTF8(string(text), ""), func(c rune) bool {
		return unicode.IsSpace(c) || unicode.IsControl(c) || strings.ContainsRune("'\"`()[],", c)
	})
	for _, word := range slices.Backward(words) {
		word = strings.TrimRight(word, ".:;!")
		if weightsFile.MatchString(word) || strings.Contains(word, "/") && !otherFile.MatchString(word) {
			// The step that is held back came before the save, and does not show that it ended.
			l.series.releaseBar()
			l.checkpoint = checkpoint{word, resumes || saved}
			return
		}
	}
}

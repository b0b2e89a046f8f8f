package trainlog

import (
	"bytes"
	"regexp"
	"slices"
)

const (
	keptLines, keptLineBytes = 16, 240
	quotedLines              = 4
)

// lastLines remembers the end of a job's output, to quote when it fails without a known error.
type lastLines struct {
	ring [keptLines][]byte
	next int
	// kept counts the lines of the ring that still matter, and fresh those of them that came after the last step.
	kept, fresh int
}

// addStep forgets what the job has gone on from. One step shows little, because a bar is drawn once more as its process ends.
func (t *lastLines) addStep() { t.kept, t.fresh = t.fresh, 0 }

func (t *lastLines) add(text []byte) {
	if bytes.HasPrefix(text, []byte("wandb:")) {
		return // its closing summary would push out all else
	}
	t.ring[t.next] = append(t.ring[t.next][:0], text[:min(len(text), keptLineBytes)]...)
	t.next = (t.next + 1) % keptLines
	t.kept, t.fresh = min(t.kept+1, keptLines), min(t.fresh+1, keptLines)
}

// meaningful returns the last lines that say something, and of those that differ only in their numbers the latest.
func (t *lastLines) meaningful() []string {
	var lines, kinds []string
	for back := 1; back <= t.kept && len(lines) < quotedLines; back++ {
		text := t.ring[(t.next+keptLines-back)%keptLines]
		line := clip(bytes.Trim(text, " \t|"), keptLineBytes)
		if kind := lettersOf(line, 24); !debris(text) && !slices.Contains(kinds, kind) {
			lines, kinds = append(lines, line), append(kinds, kind)
		}
	}
	slices.Reverse(lines)
	return lines
}

var (
	// closingWord matches a program's last line. A batch script's "Job finished" is printed after a crash too.
	closingWord = regexp.MustCompile(`(?i)^\W*(all )?(done|finished|end)\W*$|(complet|finish|end)ed successfully|successfully (complet|finish)ed|normal termination|` +
		`finished training|\b(training|simulation|optimi[sz]ation|analysis|pipeline|experiments?|inference|testing|processing) (is |has |was )?(complete|finished|done)`)
	partOfRun = regexp.MustCompile(`(?i)\b(jobs?|epoch|step|iter\w*|fold|round|batch|trial)\b`)
	// cleanExit matches what schedulers and sites write under a job's output.
	cleanExit = regexp.MustCompile(`^\s*(Exit Status: +0\b|State: COMPLETED|Successfully completed\.$)`)
)

// sayFinished reports whether the output ends on the word that the work is done.
func (t *lastLines) sayFinished() bool {
	lines := t.meaningful()
	closes := func(line string) bool { return closingWord.MatchString(line) && !partOfRun.MatchString(line) }
	return slices.ContainsFunc(lines[max(0, len(lines)-2):], closes) || slices.ContainsFunc(t.ring[:], cleanExit.Match)
}

// debrisStart matches the lines of stacks, launchers and trackers, and Nextflow's table of tasks.
var debrisStart = regexp.MustCompile(`^(wandb:|srun: |frame #|\s*(#\d+ |@ |\[ ?\d+\] |at \S+\(|File ")|\[[\w.-]+:\d+\] |\[(mpiexec|proxy)|[WE]\d{4} |(real|user|sys)\s+\d|Primary job |a non-zero exit code|executor > |\[(\w\w/\w{6}|- +)\] )`)

// usageReport matches the lines of seff and the like, which a site's epilogue adds to every job's output.
// The state of a job that has ended is news, and so is left out.
var usageReport = regexp.MustCompile(`^(JOB STATISTICS|(Array )?Job ID: \d|Cluster: |User/Group: |State: (RUNNING|COMPLETING)|(Nodes|Cores|Cores per node): \d+\s*$|` +
	`(CPU|Memory) (Utilized|Efficiency): |Job Wall-clock time: |WARNING: Efficiency statistics)`)

// debris reports whether a line is of those that come as a process ends, and that do not show the job going on.
func debris(text []byte) bool {
	blank := !slices.ContainsFunc(text, func(c byte) bool { return isLetter(c) || isDigit(c) })
	start := text[:min(len(text), 60)]
	return blank || debrisStart.Match(start) || usageReport.Match(start) || containsAny(text, "NCCL INFO", "Warning: ", "warnings.warn(", "ProcessGroupNCCL.cpp")
}

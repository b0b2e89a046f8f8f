package trainlog

import (
	"bytes"
	"regexp"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// programs are the lines by which known programs show progress, where no name or table header says so.
// A pattern's groups are the step and the last step. With neither, each such line is one more step.
var programs = []struct {
	name, phrase string
	pattern      *regexp.Regexp
	even         bool
}{
	{"GROMACS", " steps, ", regexp.MustCompile(`^(?P<last>\d+) steps, +[\d.]+ ps`), true},
	{"GROMACS", ", will finish ", regexp.MustCompile(`step (?P<step>\d+), `), true},
	{"GROMACS", ", remaining wall clock", regexp.MustCompile(`step (?P<step>\d+), `), true},
	{"Amber", "nstlim  =", regexp.MustCompile(`nstlim += *(?P<last>\d+)`), true},
	{"Amber", "NSTEP =", regexp.MustCompile(`^ NSTEP = *(?P<step>\d+)`), true},
	{"NAMD", "ENERGY: ", regexp.MustCompile(`^ENERGY: +(?P<step>\d+) `), true},
	{"CP2K", "MD| Step number", regexp.MustCompile(`number +(?P<step>\d+)`), true},
	{"CP2K", "STEP NUMBER ", regexp.MustCompile(`^ STEP NUMBER += +(?P<step>\d+)`), true},
	{"VASP", "DAV: ", regexp.MustCompile(`^DAV: +\d`), false},
	{"VASP", "RMM: ", regexp.MustCompile(`^RMM: +\d`), false},
	{"Quantum ESPRESSO", "iteration #", regexp.MustCompile(`^ +iteration # *\d+ +ecut`), false},
	{"OpenFOAM", "ExecutionTime = ", regexp.MustCompile(`^ExecutionTime = `), false},
	{"Gaussian", "SCF Done:", regexp.MustCompile(`^ SCF Done:`), false},
	{"ASE", "BFGS", regexp.MustCompile(`^L?BFGS\w*: +\d`), false},
	{"ASE", "FIRE: ", regexp.MustCompile(`^FIRE: +\d`), false},
	{"Snakemake", " steps (", regexp.MustCompile(`(?P<step>\d+) of (?P<last>\d+) steps \([\d.]+%\) done`), false},
	{"Nextflow", "Submitted process >", regexp.MustCompile(`\[\w\w/\w{6}\] Sub`), false},
	{"Nextflow", "executor >  ", regexp.MustCompile(`^executor >  .*\((?P<step>\d+)\)`), false},
}

// plan is the last step that a program has announced.
type plan struct {
	program string
	last    int64
}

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
		step, last := program.pattern.SubexpIndex("step"), program.pattern.SubexpIndex("last")
		if last > 0 {
			s.plan.program = program.name
			s.plan.last, _ = whole(groups[last])
		}
		switch {
		case step > 0:
			c.at, _ = whole(groups[step])
		case last > 0:
			return true
		case l == s.stage.lead && s.log.phase != event.PhaseDone:
			c.at = s.tally.at + 1
		}
		if s.plan.program == program.name {
			c.total = s.plan.last
		}
		s.count(l, event.WorkCompute, !program.even, c, ln)
		return true
	}
	return false
}

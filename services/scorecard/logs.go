package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os/exec"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/account"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// reading is what the product made of one job's logs.
type reading struct {
	account.Account
	// crashed says that replay found a crash, and warnings are the titles of its incidents above info.
	crashed  bool
	warnings []string
	steps    int
	// loss is the last of the file that has most, or nil.
	loss *float64
	// refusals are the complaints of the commands that failed.
	refusals []string
}

// measure is a row of the card. It judges the jobs that it applies to, and says what was read where that was wrong.
type measure struct {
	name    string
	applies func(labelledJob) bool
	judge   func(labelledJob, reading) (right bool, got string)
}

func measures() []measure {
	ended := func(outcome string) func(labelledJob) bool {
		return func(j labelledJob) bool { return j.outcome == outcome }
	}
	lastLoss := func(j labelledJob, r reading) (bool, string) {
		if r.loss == nil {
			return len(j.losses) == 0, fmt.Sprintf("none, not %v", j.losses)
		}
		same := func(want float64) bool {
			return want == *r.loss || math.Abs(*r.loss/want-1) < 1e-6 || math.IsNaN(want) && math.IsNaN(*r.loss)
		}
		return slices.ContainsFunc(j.losses, same), fmt.Sprintf("%v, not %v", *r.loss, j.losses)
	}
	return []measure{
		{"Crashes found by `replay`", ended("crashed"), func(j labelledJob, r reading) (bool, string) {
			return r.crashed, "no crash, for " + j.class
		}},
		{"Crashes found by `explain`, with their root error", ended("crashed"), func(j labelledJob, r reading) (bool, string) {
			return r.Outcome == account.Crashed && j.root.MatchString(r.Quote), fmt.Sprintf("%s %.200q, not %s", r.Outcome, r.Quote, j.root)
		}},
		{"Crashes with advice that fits their class", ended("crashed"), func(j labelledJob, r reading) (bool, string) {
			return r.Outcome == account.Crashed && slices.Contains(j.diagnoses, r.Diagnosis), fmt.Sprintf("%q for %s, from %.200q", r.Diagnosis, j.class, r.Quote)
		}},
		{"Last loss right", func(j labelledJob) bool { return j.lossKnown && len(j.losses) > 0 }, lastLoss},
		{"No loss read where there is none", func(j labelledJob) bool { return j.lossKnown && len(j.losses) == 0 }, lastLoss},
		{"Healthy jobs not warned by `replay`", ended("healthy"), func(_ labelledJob, r reading) (bool, string) {
			return len(r.warnings) == 0, strings.Join(r.warnings, "; ")
		}},
		{"Healthy jobs not called crashed by `explain`", ended("healthy"), func(_ labelledJob, r reading) (bool, string) {
			return r.Outcome != account.Crashed, fmt.Sprintf("%.200q", r.Quote)
		}},
		{"Progress seen in jobs that have a counter", func(j labelledJob) bool { return j.counts }, func(_ labelledJob, r reading) (bool, string) {
			return r.steps > 0, "no step"
		}},
		{"Jobs whose files no command refused", func(labelledJob) bool { return true }, func(_ labelledJob, r reading) (bool, string) {
			return len(r.refusals) == 0, strings.Join(r.refusals, "; ")
		}},
	}
}

// scoreLogs runs the built product on each job of a manifest, as a user would.
func scoreLogs(w io.Writer, binary, manifest, root string, verbose bool) error {
	jobs, err := readLabels(manifest, root)
	if err != nil {
		return err
	}
	readings := make([]reading, len(jobs))
	for i, job := range jobs {
		if readings[i], err = read(binary, job.files); err != nil {
			return err
		}
	}
	var table, misses strings.Builder
	for _, m := range measures() {
		var right, all int
		for i, job := range jobs {
			if !m.applies(job) {
				continue
			}
			all++
			if ok, got := m.judge(job, readings[i]); ok {
				right++
			} else if verbose {
				fmt.Fprintf(&misses, "\nmiss: %s: %s: %s", m.name, strings.Join(job.files, " "), got)
			}
		}
		fmt.Fprintf(&table, "| %s | %d of %d | %s |\n", m.name, right, all, share(right, all))
	}
	_, err = fmt.Fprintf(w, "Real logs of %d jobs, model-labelled.\n\n| | jobs | share |\n|---|---|---|\n%s%s\n", len(jobs), &table, &misses)
	return err
}

func read(binary string, files []string) (r reading, err error) {
	// each gives every line that a command prints. A command that refuses a file has still given its answer.
	each := func(command string, files []string, take func([]byte) error) {
		out, failure := exec.Command(binary, append([]string{command, "--json"}, files...)...).Output()
		if exit := new(exec.ExitError); errors.As(failure, &exit) {
			r.refusals, failure = append(r.refusals, fmt.Sprintf("%s: %.200q", command, exit.Stderr)), nil
		}
		for line := range bytes.Lines(out) {
			failure = errors.Join(failure, take(line))
		}
		if failure != nil && err == nil {
			err = fmt.Errorf("%s %s: %w", command, strings.Join(files, " "), failure)
		}
	}
	each("explain", files, func(line []byte) error { return json.Unmarshal(line, &r.Account) })
	each("replay", files, func(line []byte) error {
		var found incident.Incident
		err := json.Unmarshal(line, &found)
		if found.Severity != event.Info {
			r.warnings = append(r.warnings, found.Title)
		}
		r.crashed = r.crashed || slices.ContainsFunc(found.Findings, func(f event.Finding) bool {
			return f.Kind == crashed && f.Variant != string(event.ClassTimeLimit)
		})
		return err
	})
	most := 0
	for _, file := range files {
		losses := 0
		each("inspect", []string{file}, func(line []byte) error {
			e, err := event.ParseLine(line)
			if e.Type == event.TypeStep {
				r.steps++
			}
			if loss, ok := e.Values.Get(event.Loss); ok {
				losses++
				if losses >= most {
					most, r.loss = losses, &loss
				}
			}
			return err
		})
	}
	return r, err
}

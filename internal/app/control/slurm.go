package control

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jobwatch-hpc/jobwatch/alerting/action"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/ingest/tool"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
)

type slurmOrders struct{ scheduler.Desk }

// slurmID names the job and no other. The last task of an array has the array's own id, by which Slurm
// would act on every task. A part of a heterogeneous job can be requeued only with the whole.
func slurmID(job *target) string {
	for _, alias := range job.Aliases {
		if whole, _, isPart := strings.Cut(alias, "+"); isPart {
			return whole
		} else if strings.Contains(alias, "_") {
			return alias
		}
	}
	return job.ID
}

func (s slurmOrders) forJob(ctx context.Context, r *action.Request, job *target) (Step, error) {
	switch r.Act {
	case event.ActStop:
		// The state keeps it off an attempt that has been requeued since the check.
		return stepAs(s, job.owner, "", "scancel", "--state=RUNNING", slurmID(job)), nil
	case event.ActSignal:
		return s.signal(ctx, job, r.With)
	}
	return s.requeue(ctx, job, r.Avoid)
}

var (
	shellScript = regexp.MustCompile(`^#!.*\b(ba|da|z|k|c|tc)?sh\b`)
	// execs finds a shell that becomes its program, and not one that only redirects its output.
	execs = regexp.MustCompile(`(?m)^([^#\n]*([;&|]|\bthen|\bdo))?\s*exec\s+[^\s\d<>&{]`)
	// trap passes over comments, and captures a handler, which is one word of the shell's, and its signals.
	trap     = regexp.MustCompile(`(?:^|\s)#.*|\btrap[ \t]+(?:--[ \t]+)?((?:'[^']*'|"(?:\\[\s\S]|[^"\\])*"|\\.|[^\s'";\\])+)((?:[ \t]+['"]?\w+['"]?)+)`)
	srunStep = regexp.MustCompile(`(?m)\.\d+$`)
)

// traps reports whether a script sets a handler for a signal. One that a handler only sends on, as with kill -USR1, has none.
func traps(script, signal string) bool {
	names := []string{signal, strconv.Itoa(int(unix.SignalNum("SIG" + signal)))}
	for _, found := range trap.FindAllStringSubmatch(strings.ReplaceAll(script, "\\\n", " "), -1) {
		for name := range strings.FieldsSeq(strings.ToUpper(found[2])) {
			if found[1] != "-" && slices.Contains(names, strings.TrimPrefix(strings.Trim(name, `'"`), "SIG")) {
				return true
			}
		}
	}
	return false
}

// signal spares a batch script that would die of the signal, because its death ends the job before anything is saved.
func (s slurmOrders) signal(ctx context.Context, job *target, signal string) (Step, error) {
	id, flag := slurmID(job), "--signal="+signal
	script, err := runAs(ctx, s, job.owner, "scontrol", "write", "batch_script", job.ID, "-")
	if err == nil && traps(script, signal) {
		return stepAs(s, job.owner, "", "scancel", flag, "--full", id), nil
	}
	steps, err := runAs(ctx, s, job.owner, "squeue", "--noheader", "--steps", "--jobs="+id, "--format=%i")
	switch {
	case err != nil:
		return nil, err
	case srunStep.MatchString(steps):
		return stepAs(s, job.owner, "", "scancel", flag, id), nil
	case shellScript.MatchString(script) && !execs.MatchString(script) && signal != "URG":
		return nil, heldf("the batch script would die of it: start the program with srun or exec, or add a line trap : %s", signal)
	}
	return stepAs(s, job.owner, "", "scancel", flag, "--full", id), nil
}

// requeue need not hold the job while it excludes nodes, since Slurm keeps a requeued job waiting for two minutes.
func (s slurmOrders) requeue(ctx context.Context, job *target, avoid []string) (Step, error) {
	id := slurmID(job)
	exclude, note := s.exclusion(ctx, job, avoid)
	return func(ctx context.Context) (string, error) {
		if _, err := runAs(ctx, s, job.owner, "scontrol", "requeue", id); err != nil && strings.Contains(err.Error(), "presently disabled") {
			return "", errors.New("the job may not be requeued: submit it with --requeue")
		} else if err != nil || exclude == "" {
			return note, err
		}
		if _, err := runAs(ctx, s, job.owner, "scontrol", "update", "JobId="+partID(job), "ExcNodeList="+exclude); err != nil {
			return fmt.Sprintf("it may run on %s again: %v", strings.Join(avoid, ", "), err), nil
		}
		return note, nil
	}, nil
}

// partID is slurmID, but names only its own part of a heterogeneous job.
func partID(job *target) string {
	if id := slurmID(job); strings.Contains(id, "_") {
		return id
	}
	return job.ID
}

// exclusion adds nodes to those that the job excludes already, unless it could then never start.
func (s slurmOrders) exclusion(ctx context.Context, job *target, avoid []string) (list, note string) {
	avoid = slices.DeleteFunc(slices.Clone(avoid), func(node string) bool { return !oneNode.MatchString(node) })
	if len(avoid) == 0 {
		return "", ""
	}
	again := "it may run on " + strings.Join(avoid, ", ") + " again, "
	asked, err := runAs(ctx, s, job.owner, "squeue", "--noheader", "--states=all", "--jobs="+partID(job), "--format=%x|%n|%D")
	fields := strings.Split(strings.ReplaceAll(strings.SplitN(asked, "\n", 2)[0], "(null)", ""), "|")
	if err != nil || len(fields) != 3 {
		return "", again + "since squeue did not say what the job asks for"
	}
	excluded, _ := hostlist.Expand(fields[0])
	required, _ := hostlist.Expand(fields[1])
	needed, _ := strconv.Atoi(fields[2])
	if slices.ContainsFunc(avoid, func(node string) bool { return slices.Contains(required, node) }) {
		return "", again + "which it asks for by name"
	}
	if listed, err := runAs(ctx, s, job.owner, "sinfo", "--noheader", "--Node", "--partition="+job.Partition, "--format=%N"); err == nil && listed != "" {
		left := slices.DeleteFunc(strings.Fields(listed), func(node string) bool { return slices.Contains(avoid, node) || slices.Contains(excluded, node) })
		if len(left) < needed {
			return "", again + "since its partition has too few other nodes"
		}
	}
	return strings.TrimPrefix(fields[0]+","+strings.Join(avoid, ","), ","), ""
}

func (s slurmOrders) drain(node, reason string) (tool.Command, error) {
	return s.Program("scontrol", "update", "NodeName="+node, "State=DRAIN", "Reason="+reason)
}

func (s slurmOrders) rights(ctx context.Context, user string) []Right {
	config, _ := runAs(ctx, s, nil, "scontrol", "show", "config")
	level, _ := runAs(ctx, s, nil, "sacctmgr", "--noheader", "--parsable2", "show", "user", "name="+user, "format=adminlevel")
	drain := Right{Act: event.ActDrain}
	if user != "root" && level != "Administrator" && !regexp.MustCompile(`(?m)^SlurmUser\s*= `+regexp.QuoteMeta(user)+`\(`).MatchString(config) {
		drain.Lacking = fmt.Sprintf("run sacctmgr add user %s adminlevel=Administrator account=root, or name a program that has the right in actions.drain.command", user)
	}
	return []Right{drain}
}

package slurm

import (
	"bytes"
	"cmp"
	"io"
	"regexp"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var (
	nodesJSON   = regexp.MustCompile(`"(nodes|partitions|sinfo)"\s*:\s*\[\s*\{`)
	nodesText   = regexp.MustCompile(`(?m)^NodeName=\S+ \w+=|^PARTITION +AVAIL |^\S+ +gpu:\S+ +gpu:\S+`)
	nodeLine    = regexp.MustCompile(`^\s*[\w/:]+=|gpu:|\(null\)| (up|down) `)
	keyedLine   = regexp.MustCompile(`^\s*[A-Z][\w/:]*=`)
	jobLine     = regexp.MustCompile(`^ *\d+\S*[ |]`)
	squeueTable = regexp.MustCompile(`(?m)^ *JOBID[ |].*(USER|NAME|PARTITION)`)
)

// Formats lists Slurm's saved outputs.
func Formats(s Settings) []ingest.Format {
	format := func(name string, recognise func([]byte) bool, read func(io.Reader, ingest.File, ingest.Sink) (scheduler.Listing, error)) ingest.Format {
		return ingest.Format{Name: name, Recognise: recognise, Read: func(r io.Reader, file ingest.File, sink ingest.Sink) error {
			listing, err := read(r, file, sink)
			if listing.History {
				listing.Jobs = numberRuns(listing.Jobs)
			}
			listing.Emit(sink)
			return err
		}}
	}
	const advice = "save the jobs with squeue --json, scontrol -d show job or sacct --json"
	return []ingest.Format{
		format("Slurm jobs (JSON)", isJobsJSON, func(r io.Reader, file ingest.File, _ ingest.Sink) (scheduler.Listing, error) {
			return readJSON(r, file, s.GPUPrefix())
		}),
		format("scontrol show job", opensWith(scontrolJob, keyedLine), func(r io.Reader, file ingest.File, sink ingest.Sink) (scheduler.Listing, error) {
			return readScontrol(r, file, sink, s.GPUPrefix())
		}),
		format("sacct", isSacct, readSacct),
		ingest.Unread("a list of Slurm's nodes", advice, func(head []byte) bool {
			return jsonStart.Match(head) && nodesJSON.Match(head) || opensWith(nodesText, nodeLine)(head)
		}),
		ingest.Unread("squeue's table", advice, opensWith(squeueTable, jobLine)),
	}
}

// opensWith looks for a line near the top, where a prompt may come first, in a file that is mostly of that kind.
// A training log that starts by printing its job's details is still a log.
func opensWith(first, usual *regexp.Regexp) func([]byte) bool {
	return func(head []byte) bool {
		if !first.Match(head[:min(len(head), 2048)]) {
			return false
		}
		const prompts = 2
		foreign := -prompts
		for line := range bytes.Lines(head) {
			if len(bytes.TrimSpace(line)) > 0 && !usual.Match(line) {
				foreign++
			}
		}
		return foreign <= 2*len(first.FindAllIndex(head, -1))
	}
}

// restartable are the ends after which a job may run again.
var restartable = []event.State{event.StateRequeued, event.StatePreempted, event.StateNodeFail}

// numberRuns drops repeated rows, and counts the attempts of a requeued job where sacct does not.
func numberRuns(jobs []scheduler.Job) []scheduler.Job {
	slices.SortStableFunc(jobs, func(a, b scheduler.Job) int {
		return cmp.Or(a.Started, a.Ended, a.Submitted).Compare(cmp.Or(b.Started, b.Ended, b.Submitted))
	})
	runs := make([]scheduler.Job, 0, len(jobs))
	latest := map[string]int{}
	for _, job := range jobs {
		if i, seen := latest[job.ID]; seen && job.Err == nil {
			last := &runs[i]
			if last.Started.Equal(job.Started) && last.Submitted.Equal(job.Submitted) {
				job.Attempt = last.Attempt
				*last = job
				continue
			}
			if job.Attempt == 0 && job.User == last.User && slices.Contains(restartable, last.State) {
				job.Attempt = last.Attempt + 1
			}
		}
		if job.Err == nil {
			latest[job.ID] = len(runs)
		}
		runs = append(runs, job)
	}
	return runs
}

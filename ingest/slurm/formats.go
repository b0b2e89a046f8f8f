package slurm

import (
	"bytes"
	"io"
	"regexp"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
)

var (
	otherJSON   = regexp.MustCompile(`"(partitions|reservations)"\s*:\s*\[\s*\{`)
	nodesText   = regexp.MustCompile(`(?m)^NodeName=\S+ \w+=|^PARTITION +AVAIL |^REASON +USER +TIMESTAMP |^\S+ +gpu:\S+ +gpu:\S+`)
	nodeLine    = regexp.MustCompile(`^\s*[\w/:]+=|gpu:|\(null\)| (up|down) |\dT\d\d:`)
	keyedLine   = regexp.MustCompile(`^\s*[A-Z][\w/:]*=`)
	jobLine     = regexp.MustCompile(`^ *\d+\S*[ |]`)
	squeueTable = regexp.MustCompile(`(?m)^ *JOBID[ |].*(USER|NAME|PARTITION)`)
)

// Formats lists Slurm's saved outputs.
func Formats(s Settings) []ingest.Format {
	const advice = "save the jobs with squeue --json, scontrol -d show job or sacct --json"
	sacct := scheduler.Format("sacct", isSacct, readSacct)
	sacct.Table = true
	return []ingest.Format{
		scheduler.Format("Slurm jobs (JSON)", isJobsJSON, func(r io.Reader, file ingest.File, _ ingest.Sink) (scheduler.Listing, error) {
			return readJSON(r, file, s.GPUPrefix())
		}),
		scheduler.Format("scontrol show job", opensWith(scontrolJob, keyedLine), func(r io.Reader, file ingest.File, sink ingest.Sink) (scheduler.Listing, error) {
			return readScontrol(r, file, sink, s.GPUPrefix())
		}),
		sacct,
		scheduler.NodesFormat("Slurm nodes (JSON)", isNodesJSON, readNodesJSON),
		scheduler.NodesFormat("scontrol show node", opensWith(scontrolNode, nodeKeyLine), readScontrolNodes),
		scheduler.NodesFormat("sinfo", isSinfo, readSinfo),
		ingest.Unread("a list of Slurm's nodes or partitions without the nodes' states", "save scontrol show node, or sinfo -Rl", func(head []byte) bool {
			return jsonStart.Match(head) && otherJSON.Match(head) || opensWith(nodesText, nodeLine)(head)
		}),
		ingest.Unread("squeue's table", advice, opensWith(squeueTable, jobLine)),
	}
}

// opensWith recognises a file that has first near its top, and whose other lines mostly match usual.
// The second test keeps out a training log that starts by printing its job's details.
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

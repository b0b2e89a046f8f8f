package pbs

import (
	"io"
	"regexp"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
)

var (
	serverJSON = regexp.MustCompile(`"pbs_(version|server)"\s*:|"Jobs"\s*:\s*\{`)
	otherJSON  = regexp.MustCompile(`"(nodes|Queue|Server)"\s*:\s*\{`)
	jobsJSON   = regexp.MustCompile(`"Jobs"\s*:`)
	jobsText   = regexp.MustCompile(`\A(.*\n){0,5}Job Id: *\d\S*\s*\n\s+\w+ = `)
	nodesText  = regexp.MustCompile(`\A(.*\n){1,8}\s+ntype = `)
	jobsTable  = regexp.MustCompile(`(?i)\A(.*\n){0,5}Job id +(Name|Username) `)
	accounting = regexp.MustCompile(`\A\s*\d\d/\d\d/\d{4} \d\d:\d\d:\d\d;[A-Za-z];`)
)

// Formats lists the saved outputs of PBS.
func Formats() []ingest.Format {
	const advice = "save the jobs with qstat -f -F json, or qstat -f"
	isJSON := func(head []byte) bool {
		top := head[:min(len(head), 2048)]
		return documentStart.Match(top) && serverJSON.Match(top)
	}
	return []ingest.Format{
		ingest.Unread("a list of PBS's nodes or queues", advice, func(head []byte) bool {
			return isJSON(head) && otherJSON.Match(head) && !jobsJSON.Match(head) || nodesText.Match(head)
		}),
		scheduler.Format("qstat -f (JSON)", isJSON, func(r io.Reader, file ingest.File, _ ingest.Sink) (scheduler.Listing, error) {
			return readJSON(r, file)
		}),
		scheduler.Format("qstat -f", jobsText.Match, readText),
		ingest.Unread("qstat's table", advice, jobsTable.Match),
		ingest.Unread("a PBS accounting log", "save finished jobs with qstat -x -f -F json", accounting.Match),
	}
}

package pbs

import (
	"io"
	"regexp"

	"github.com/jobwatch-hpc/jobwatch/ingest"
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
		{Name: "qstat -f (JSON)", Recognise: isJSON, Read: func(r io.Reader, file ingest.File, sink ingest.Sink) error {
			listing, err := readJSON(r, file)
			listing.Emit(sink)
			return err
		}},
		{Name: "qstat -f", Recognise: jobsText.Match, Read: func(r io.Reader, file ingest.File, sink ingest.Sink) error {
			listing, err := readText(r, file, sink)
			listing.Emit(sink)
			return err
		}},
		ingest.Unread("qstat's table", advice, jobsTable.Match),
		ingest.Unread("a PBS accounting log", "save finished jobs with qstat -x -f -F json", accounting.Match),
	}
}

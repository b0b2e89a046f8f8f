package pbs

import (
	"io"
	"regexp"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
)

var (
	serverJSON = regexp.MustCompile(`"pbs_(version|server)"\s*:|"Jobs"\s*:\s*\{`)
	otherJSON  = regexp.MustCompile(`"(Queue|Server)"\s*:\s*\{`)
	nodesJSON  = regexp.MustCompile(`"nodes"\s*:\s*\{`)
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
		scheduler.NodesFormat("pbsnodes (JSON)", func(head []byte) bool { return isJSON(head) && nodesJSON.Match(head) && !jobsJSON.Match(head) }, readNodesJSON),
		scheduler.NodesFormat("pbsnodes", nodesText.Match, readNodesText),
		ingest.Unread("a list of PBS's queues", advice, func(head []byte) bool {
			return isJSON(head) && otherJSON.Match(head) && !jobsJSON.Match(head)
		}),
		scheduler.Format("qstat -f (JSON)", isJSON, func(r io.Reader, file ingest.File, _ ingest.Sink) (scheduler.Listing, error) {
			return readJSON(r, file)
		}),
		scheduler.Format("qstat -f", jobsText.Match, readText),
		ingest.Unread("qstat's table", advice, jobsTable.Match),
		ingest.Unread("a PBS accounting log", "save finished jobs with qstat -x -f -F json", accounting.Match),
	}
}

var attributeLine = regexp.MustCompile(`^ {1,8}([\w.]+) = ?(.*)`)

// readText reads plain qstat -f, which folds a long value onto lines that start with a tab.
func readText(r io.Reader, file ingest.File, sink ingest.Sink) (scheduler.Listing, error) {
	var entries []*entry
	var name string
	var value strings.Builder
	finish := func() {
		if name != "" && len(entries) > 0 {
			entries[len(entries)-1].set(name, value.String())
		}
		name = ""
		value.Reset()
	}
	err := ingest.Lines(r, file, sink, func(number int, raw []byte) {
		line := string(raw)
		if id, ok := strings.CutPrefix(line, "Job Id:"); ok {
			finish()
			entries = append(entries, &entry{id: strings.TrimSpace(id), line: number, attributes: map[string]string{}})
		} else if match := attributeLine.FindStringSubmatch(line); match != nil {
			finish()
			name = match[1]
			value.WriteString(match[2])
		} else if folded, ok := strings.CutPrefix(strings.Replace(line, "        ", "\t", 1), "\t"); ok {
			// A terminal's copy has spaces for the tab.
			value.WriteString(folded)
		}
	})
	finish()
	return scheduler.Listing{Jobs: jobs(entries, file)}, err
}

package pbs

import (
	"io"
	"regexp"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
)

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

package main

import (
	"bufio"
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/runbooks"
	"github.com/jobwatch-hpc/jobwatch/internal/diagnosis"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/wire"
	"github.com/jobwatch-hpc/jobwatch/services/web"
)

// postMortem writes a replay's jobs and incidents as a page. What to chart is known only at the end, and a pipe
// cannot be read twice, so the samples wait in a temporary file. A nil postMortem does nothing.
type postMortem struct {
	file      *output
	stderr    io.Writer
	report    web.Report
	diagnoses diagnosis.Rows
	// own is nil unless files are all that is replayed.
	own     *ownFiles
	spool   *os.File
	encoder *gob.Encoder
	batch   []event.Event
	err     error
}

func (a *app) newPostMortem(cmd *cobra.Command, path string, from *replayFlags, inputs []string) (*postMortem, error) {
	if path == "" {
		return nil, nil
	}
	onlyFiles := !from.given() && !from.influxDB && from.prometheus.URL == ""
	if len(inputs) == 0 && onlyFiles {
		return nil, usagef("--html took %s as the page to write, which leaves nothing to replay. If that is the log, type: jobwatch replay %[1]s --html report.html", path)
	}
	file := &output{
		path: path, sort: "a page that jobwatch wrote", example: "jobwatch replay FILE... --html report.html", earlier: web.IsReport,
		mode: 0o666, inputs: append(a.filesOf(cmd), inputs...),
	}
	if err := file.check(); err != nil {
		return nil, err
	}
	library, err := runbooks.Load(a.settings.Channels.Runbooks)
	if err != nil {
		return nil, usagef("%w", err)
	}
	spool, err := os.CreateTemp("", "jobwatch-replay")
	if err != nil {
		return nil, err
	}
	p := &postMortem{
		file: file, stderr: a.stderr, report: web.Report{Runbooks: library, Kinds: a.settings.Detectors.Catalog()},
		diagnoses: a.settings.Diagnoses, spool: spool, encoder: gob.NewEncoder(spool),
	}
	if onlyFiles {
		p.own = new(ownFiles)
	}
	// The file is unlinked at once, so that it is freed when the process ends.
	return p, os.Remove(spool.Name())
}

func (p *postMortem) files() *ownFiles {
	if p == nil {
		return nil
	}
	return p.own
}

func (p *postMortem) keep(e event.Event) {
	if p == nil || e.Type == event.TypeTick || e.Type == event.TypeHeartbeat {
		return
	}
	p.batch = append(p.batch, e)
	if len(p.batch) == wire.MaxEvents {
		p.flush()
	}
}

func (p *postMortem) flush() {
	encoded, err := wire.Encode(p.batch)
	p.batch, p.err = p.batch[:0], cmp.Or(p.err, err, p.encoder.Encode(encoded))
}

func (p *postMortem) events(each func([]event.Event) error) error {
	p.flush()
	if p.err != nil {
		return p.err
	}
	decoder := gob.NewDecoder(bufio.NewReader(io.NewSectionReader(p.spool, 0, 1<<62)))
	for {
		var encoded []byte
		err := decoder.Decode(&encoded)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			p.batch, err = wire.Decode(p.batch[:0], encoded)
		}
		if err := cmp.Or(err, each(p.batch)); err != nil {
			return err
		}
	}
}

// write leaves an earlier page as it is when some input could not be read.
func (p *postMortem) write(incidents []incident.Incident, partial bool) error {
	if p == nil {
		return nil
	}
	defer p.spool.Close()
	if partial && p.file.replaces() {
		fmt.Fprintf(p.stderr, "jobwatch: %s is left as it was, because not all of the input could be read\n", p.file.path)
		return nil
	} else if partial && len(incidents) == 0 {
		return nil
	}
	p.report.Incidents, p.report.Partial, p.report.Events = incidents, partial, p.events
	if p.own != nil {
		p.report.Jobs = p.own.accounts(incidents, p.diagnoses)
	}
	return p.file.write(p.report.Write)
}

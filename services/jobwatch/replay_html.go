package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/gob"
	"errors"
	"io"
	"os"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/runbooks"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/wire"
	"github.com/jobwatch-hpc/jobwatch/services/web"
)

// postMortem writes a replay's incidents as a page. What to chart is known only at the end, and a pipe
// cannot be read twice, so the samples wait in a temporary file. A nil postMortem does nothing.
type postMortem struct {
	path    string
	library *runbooks.Library
	spool   *os.File
	encoder *gob.Encoder
	batch   []event.Event
	err     error
}

func (a *app) newPostMortem(path string) (*postMortem, error) {
	if path == "" {
		return nil, nil
	}
	library, err := runbooks.Load(a.settings.Channels.Runbooks)
	if err != nil {
		return nil, usagef("%w", err)
	}
	spool, err := os.CreateTemp("", "jobwatch-replay")
	if err != nil {
		return nil, err
	}
	// The file is unlinked at once, so that it is freed when the process ends.
	return &postMortem{path: path, library: library, spool: spool, encoder: gob.NewEncoder(spool)}, os.Remove(spool.Name())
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

func (p *postMortem) write(incidents []incident.Incident) error {
	if p == nil {
		return nil
	}
	defer p.spool.Close()
	var page bytes.Buffer
	if err := web.WriteReport(&page, incidents, p.library, p.events); err != nil {
		return err
	}
	return os.WriteFile(p.path, page.Bytes(), 0o666)
}

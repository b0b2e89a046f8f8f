package engine

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"github.com/jobwatch-hpc/jobwatch/internal/stored"
)

// snapshotFormat changes when an older snapshot needs a migration. The file testdata/snapshot-2.schema pins it.
const snapshotFormat = 2

// ErrNewerFormat marks a snapshot that a later release wrote.
var ErrNewerFormat = errors.New("the snapshot is from a newer jobwatch")

var errNoSnapshot = errors.New("it is not a snapshot of any known format")

// header opens a snapshot. The state and the cluster follow, and then the nodes and the runs
// one by one, so that saving never holds a second copy of them all.
type header struct {
	Format int `cbor:"format,omitzero"`
	Nodes  int `cbor:"nodes,omitzero"`
	Jobs   int `cbor:"jobs,omitzero"`
}

// Save writes the engine's whole state, with its format.
func (e *Engine) Save(w io.Writer) error {
	encoder := stored.NewEncoder(w)
	for _, part := range e.parts() {
		if err := encoder.Encode(part); err != nil {
			return fmt.Errorf("saving the engine: %w", err)
		}
	}
	return nil
}

func (e *Engine) parts() []any {
	parts := []any{header{snapshotFormat, len(e.Nodes), len(e.Jobs)}, &e.state, &e.Cluster}
	for _, node := range e.Nodes {
		parts = append(parts, node)
	}
	for _, job := range e.Jobs {
		parts = append(parts, job)
	}
	return parts
}

// Restore returns the engine that Save wrote, in this release or an earlier one. State that it cannot understand is an error.
func Restore(s Settings, r io.Reader) (*Engine, error) {
	e, in := New(s), bufio.NewReader(r)
	read := e.readFormat1
	// A CBOR map opens every format but the first.
	if first, _ := in.Peek(1); len(first) == 1 && first[0]>>5 == 5 {
		read = e.read
	}
	err := read(in)
	if err == nil {
		e.index()
		e.applyPolicies()
		err = e.restoreDetectors()
	}
	if err != nil {
		return nil, fmt.Errorf("restoring the engine: %w", err)
	}
	return e, nil
}

func (e *Engine) read(r io.Reader) error {
	decoder := stored.NewDecoder(r)
	// A later format's header may have other fields, so it is read as a map.
	var h map[string]any
	if err := decoder.Decode(&h); err != nil {
		return err
	}
	count := func(key string) uint64 {
		n, _ := h[key].(uint64)
		return n
	}
	if format := count("format"); format > snapshotFormat {
		return fmt.Errorf("%w: it has format %d, and this jobwatch reads up to %d", ErrNewerFormat, format, snapshotFormat)
	} else if format != snapshotFormat {
		return errNoSnapshot
	}
	return e.readParts(count("nodes"), count("jobs"), decoder.Decode)
}

// readParts reads what follows a header.
func (e *Engine) readParts(nodes, jobs uint64, decode func(any) error) error {
	err := errors.Join(decode(&e.state), decode(&e.Cluster))
	for ; nodes > 0 && err == nil; nodes-- {
		e.Nodes = append(e.Nodes, &nodeWatcher{})
		err = decode(e.Nodes[len(e.Nodes)-1])
	}
	for ; jobs > 0 && err == nil; jobs-- {
		e.Jobs = append(e.Jobs, &jobWatcher{})
		err = decode(e.Jobs[len(e.Jobs)-1])
	}
	return err
}

func (e *Engine) restoreDetectors() error {
	for _, node := range e.Nodes {
		if err := node.Detectors.Restore(e.kinds); err != nil {
			return fmt.Errorf("node %s: %w", node.Name, err)
		}
	}
	for _, job := range e.Jobs {
		if e.Timeline.Run(job.Run) == nil {
			return fmt.Errorf("run %s is not in the timeline", job.Run)
		}
		if err := job.Detectors.Restore(e.kinds); err != nil {
			return fmt.Errorf("run %s: %w", job.Run, err)
		}
	}
	return e.Cluster.Restore(e.kinds)
}

package engine

import (
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// snapshotVersion changes when an older snapshot needs a migration.
const snapshotVersion = 1

// ErrNewerFormat marks a snapshot that a later release wrote.
var ErrNewerFormat = errors.New("the snapshot is from a newer jobwatch")

// header opens a snapshot. The detectors of each node and run follow one by one, so that saving
// never holds a second copy of them all.
type header struct {
	Version int
	// Ledger is JSON, because gob cannot tell rank 0 from no rank.
	Ledger      []byte
	Nodes, Jobs int
}

// Save writes the engine's whole state, with its format version.
func (e *Engine) Save(w io.Writer) error {
	ledger, err := json.Marshal(&e.ledger)
	if err != nil {
		return fmt.Errorf("saving the engine: %w", err)
	}
	parts := []any{header{snapshotVersion, ledger, len(e.Nodes), len(e.Jobs)}, &e.Cluster}
	for _, node := range e.Nodes {
		parts = append(parts, node)
	}
	for _, job := range e.Jobs {
		parts = append(parts, job)
	}
	encoder := gob.NewEncoder(w)
	for _, part := range parts {
		if err := encoder.Encode(part); err != nil {
			return fmt.Errorf("saving the engine: %w", err)
		}
	}
	return nil
}

// Restore returns the engine that Save wrote.
func Restore(s Settings, r io.Reader) (*Engine, error) {
	e := &Engine{settings: s}
	if err := e.restore(gob.NewDecoder(r)); err != nil {
		return nil, fmt.Errorf("restoring the engine: %w", err)
	}
	e.index()
	return e, nil
}

func (e *Engine) restore(decoder *gob.Decoder) error {
	var h header
	if err := decoder.Decode(&h); err != nil {
		return err
	}
	if h.Version > snapshotVersion {
		return fmt.Errorf("%w: it has format %d, and this jobwatch reads format %d", ErrNewerFormat, h.Version, snapshotVersion)
	}
	if err := json.Unmarshal(h.Ledger, &e.ledger); err != nil {
		return err
	}
	err := decoder.Decode(&e.Cluster)
	if err == nil {
		e.Nodes, err = decodeMany[nodeWatcher](decoder, h.Nodes)
	}
	if err == nil {
		e.Jobs, err = decodeMany[jobWatcher](decoder, h.Jobs)
	}
	return err
}

func decodeMany[T any](decoder *gob.Decoder, n int) (all []*T, err error) {
	for len(all) < n && err == nil {
		all = append(all, new(T))
		err = decoder.Decode(all[len(all)-1])
	}
	return all, err
}

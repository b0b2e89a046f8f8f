package server

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/klauspost/compress/s2"
	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
)

const (
	snapshotName    = "latest"
	snapshotVersion = 1
)

// snapshotHead is a snapshot's first line. The engine's state follows, compressed.
type snapshotHead struct {
	Version   int           `json:"version"`
	Saved     time.Time     `json:"saved"`
	Positions bus.Positions `json:"positions"`
}

// snapshot saves the engine with the positions that it has reached, unless some of its output is not yet stored.
func (r *runner) snapshot(ctx context.Context) error {
	if !r.ledger.settled() {
		return nil
	}
	var content bytes.Buffer
	state := s2.NewWriter(&content, s2.WriterConcurrency(1), s2.WriterBlockSize(256<<10))
	head := snapshotHead{Version: snapshotVersion, Saved: time.Now(), Positions: r.reader.Positions()}
	if err := errors.Join(json.NewEncoder(&content).Encode(head), r.engine.Save(state), state.Close()); err != nil {
		return err
	}
	if err := r.lease.Renew(ctx); err != nil {
		return err
	}
	return r.cluster.snapshots.Put(ctx, snapshotName, &content)
}

// resume restores the engine, and opens the streams where it left off.
func (r *runner) resume(ctx context.Context) error {
	settings := r.config.engine(r.cluster.Name())
	var head snapshotHead
	switch content, err := r.cluster.snapshots.Get(ctx, snapshotName); {
	case errors.Is(err, bus.ErrNotFound):
		r.engine = engine.New(settings)
	case err != nil && !errors.Is(err, bus.ErrDamaged):
		return fmt.Errorf("loading the snapshot: %w", err)
	default:
		if r.engine, err = restore(settings, content, &head); err != nil {
			r.log.Error("the snapshot cannot be read, so the engine is rebuilt from the stored events", zap.Error(err))
			r.engine, head.Positions = engine.New(settings), nil
			if err := r.ledger.rebuild(ctx, head.Saved); err != nil {
				return err
			}
		}
	}
	r.load.told = troubled(r.engine.Overview())
	var err error
	r.reader, err = r.cluster.NewReader(ctx, head.Positions)
	return err
}

func restore(settings engine.Settings, content []byte, head *snapshotHead) (*engine.Engine, error) {
	rest := bufio.NewReader(bytes.NewReader(content))
	line, _ := rest.ReadBytes('\n')
	if err := json.Unmarshal(line, head); err != nil {
		return nil, err
	}
	if head.Version != snapshotVersion {
		return nil, fmt.Errorf("it has version %d, and this jobwatch reads version %d", head.Version, snapshotVersion)
	}
	return engine.Restore(settings, s2.NewReader(rest))
}

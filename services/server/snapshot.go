package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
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
	if !r.writer.settled() {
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

// resume restores the engine, or else rebuilds it, and opens the streams where it left off.
func (r *runner) resume(ctx context.Context) error {
	r.writer.repeat = true // Until a batch shows otherwise.
	content, err := r.cluster.snapshots.Get(ctx, snapshotName)
	missing := errors.Is(err, bus.ErrNotFound)
	if err != nil && !missing && !errors.Is(err, bus.ErrDamaged) {
		return fmt.Errorf("loading the snapshot: %w", err)
	}
	var head snapshotHead
	if err == nil {
		r.engine, err = restore(r.config.engine(r.cluster.Name()), content, &head)
	}
	switch {
	case errors.Is(err, engine.ErrNewerFormat):
		return err
	case err != nil && !missing:
		aside := filepath.Join(r.service.DataDir, fmt.Sprintf("damaged-snapshot-%08x", crc32.ChecksumIEEE(content)))
		if err := os.WriteFile(aside, content, 0o600); err != nil {
			return fmt.Errorf("keeping a damaged snapshot: %w", err)
		}
		r.log.Error("the snapshot is damaged", zap.String("copy", aside), zap.Error(err))
		fallthrough
	case missing:
		head.Positions = nil
		if err := r.rebuild(ctx, head.Saved); err != nil {
			return err
		}
	}
	overview := r.engine.Overview()
	r.load.told, r.toldLosses = troubled(overview), standingLosses(overview)
	r.reader, err = r.cluster.NewReader(ctx, head.Positions)
	return err
}

func restore(settings engine.Settings, content []byte, head *snapshotHead) (*engine.Engine, error) {
	line, state, _ := bytes.Cut(content, []byte("\n"))
	// The version is read alone, because a newer head may hold anything else.
	var versioned struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(line, &versioned); err != nil {
		return nil, err
	}
	if versioned.Version > snapshotVersion {
		return nil, fmt.Errorf("%w: its head has version %d, and this jobwatch reads version %d", engine.ErrNewerFormat, versioned.Version, snapshotVersion)
	}
	if err := json.Unmarshal(line, head); err != nil {
		return nil, err
	}
	if head.Version != snapshotVersion {
		return nil, errors.New("its head has no version")
	}
	return engine.Restore(settings, s2.NewReader(bytes.NewReader(state)))
}

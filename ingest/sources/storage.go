package sources

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/beegfs"
	"github.com/jobwatch-hpc/jobwatch/ingest/fsprobe"
	"github.com/jobwatch-hpc/jobwatch/ingest/lustre"
	"github.com/jobwatch-hpc/jobwatch/ingest/mmpmon"
	"github.com/jobwatch-hpc/jobwatch/ingest/nfs"
)

// StorageSettings configure the storage layer.
type StorageSettings struct {
	// Lustre is a client's statistics, and a server's by job.
	Lustre lustre.Settings `yaml:"lustre"`
	// NFS is the client's counters.
	NFS nfs.Settings `yaml:"nfs"`
	// Mmpmon is the counters of Storage Scale.
	Mmpmon mmpmon.Settings `yaml:"mmpmon"`
	// BeeGFS is the counters of BeeGFS, which are read only when asked for.
	BeeGFS beegfs.Settings `yaml:"beegfs"`
	// Probe times any file system, and reads its free space.
	Probe fsprobe.Settings `yaml:"fs_probe"`
}

func storageFormats(Settings) []ingest.Format {
	return slices.Concat([]ingest.Format{nfs.Format(), beegfs.Format()}, lustre.Formats(), mmpmon.Formats())
}

func storageTrees() []ingest.Tree { return []ingest.Tree{lustre.Tree(), nfs.Tree()} }

func storageSources(all Settings, host ingest.Host) []ingest.Source {
	s := all.Storage
	return slices.Concat(
		unless(s.Lustre.Disabled, &whileMounted{Source: lustre.Source(s.Lustre, host)}),
		unless(s.NFS.Disabled, &whileMounted{Source: nfs.Source(s.NFS, host)}),
		unless(s.Mmpmon.Disabled, mmpmon.Source(s.Mmpmon)),
		unless(s.BeeGFS.Disabled || len(s.BeeGFS.Mounts) == 0, beegfs.Source(s.BeeGFS)),
		unless(s.Probe.Disabled, &whileMounted{Source: fsprobe.New(s.Probe, host)}),
	)
}

func unless(disabled bool, source ingest.Source) []ingest.Source {
	if disabled {
		return nil
	}
	return []ingest.Source{source}
}

// whileMounted hides ErrAbsent once a source has worked, because an automounter removes the last mount many times a day.
type whileMounted struct {
	ingest.Source
	found bool
}

func (s *whileMounted) Poll(ctx context.Context, now time.Time, sink ingest.Sink) error {
	err := s.Source.Poll(ctx, now, sink)
	if !errors.Is(err, ingest.ErrAbsent) {
		s.found = true
	} else if s.found {
		return nil
	}
	return err
}

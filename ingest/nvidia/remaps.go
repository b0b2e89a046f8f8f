package nvidia

import (
	"bytes"
	"context"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
)

const (
	remapFields = "gpu_uuid,remapped_rows.correctable,remapped_rows.uncorrectable,remapped_rows.pending,remapped_rows.failure"
	// remapsEvery spares the node a second run of nvidia-smi at each poll, and remapsRetry a driver that has no such query.
	remapsEvery, remapsRetry = time.Minute, time.Hour
)

// remaps are the GPUs' remapped rows, on a driver that gives those only in a query of their own.
type remaps struct {
	byUUID map[string][]reading
	due    time.Time
}

func (s *SMI) refreshRemaps(ctx context.Context, now time.Time) {
	r := &s.remaps
	if now.Before(r.due) {
		return
	}
	r.byUUID, r.due = map[string][]reading{}, now.Add(remapsRetry)
	output, err := s.run(ctx, &s.polling, "--query-remapped-rows="+remapFields, "--format=csv,noheader,nounits")
	if err != nil {
		return
	}
	r.due = now.Add(remapsEvery)
	// A GPU without the feature has no row, or one without values.
	_ = readCSV(bytes.NewReader(append([]byte(remapFields+"\n"), output...)), ingest.File{Name: sourceName}, &ingest.Collected{}, func(g *gpu, _ int) {
		r.byUUID[g.UUID] = g.readings
	})
}

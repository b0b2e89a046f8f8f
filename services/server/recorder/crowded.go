package recorder

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/replay/recording"
)

const (
	// An incident of crowdedRuns or more has its recording kept for crowdedLife. At most maxCrowded are kept.
	crowdedRuns, maxCrowded = 20, 4
	crowdedLife             = 30 * time.Second
)

// crowded keeps the recordings that many people ask for. After a storm's mail each owner opens the same incident,
// and making its recording again for each would take every core.
type crowded struct {
	mu   sync.Mutex
	byID map[string]*recording.Loaded
}

func (c *crowded) get(id string) *recording.Loaded {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.byID[id]
}

func (c *crowded) keep(id string, whole *recording.Loaded) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if whole.Runs() < crowdedRuns || c.byID[id] == nil && len(c.byID) >= maxCrowded {
		return
	}
	if c.byID == nil {
		c.byID = map[string]*recording.Loaded{}
	}
	if c.byID[id] == nil {
		time.AfterFunc(crowdedLife, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			delete(c.byID, id)
		})
	}
	c.byID[id] = whole
}

// lately is like Incident, but cuts a recording that was kept, unless the viewer's job has joined the incident since.
func (r *Recorder) lately(ctx context.Context, id string, viewer incident.Viewer) ([]byte, error) {
	release, err := r.turn(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	if kept := r.crowded.get(id); kept != nil {
		if file, err := kept.For(viewer); !errors.Is(err, recording.ErrNotTheirs) {
			return file, err
		}
	}
	file, err := r.whole(ctx, id)
	if err != nil {
		return nil, err
	}
	whole, err := recording.Load(file)
	if err != nil {
		return nil, err
	}
	r.crowded.keep(id, whole)
	return whole.For(viewer)
}

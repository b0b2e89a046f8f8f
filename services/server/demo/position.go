package demo

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	positionFile = "demo.json"
	// positionVersion rises when the script changes, since a position in another script cannot be resumed.
	positionVersion = 2
	// longestRun is the age beyond which a restart begins a new simulation, because re-running the old one would be slow.
	longestRun = 12 * time.Hour
)

// position is all that a restart needs, because the simulation repeats itself exactly.
type position struct {
	Version  int       `json:"version"`
	Start    time.Time `json:"start"`
	Fed      time.Time `json:"fed"`
	FirstJob int       `json:"first_job"`
	// Orders are all that reached the simulation from outside.
	Orders []order `json:"orders,omitempty"`
}

// order is an action that the simulated scheduler was given.
type order struct {
	At      time.Time `json:"at"`
	Act     event.Act `json:"action"`
	Job     string    `json:"job"`
	Attempt int       `json:"attempt"`
}

func loadPosition(dir string) (position, error) {
	var at position
	path := filepath.Join(dir, positionFile)
	text, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return at, nil
	case err != nil:
		return at, err
	case json.Unmarshal(text, &at) != nil || at.Version < 1 || at.Version > positionVersion || at.Fed.After(time.Now().Add(time.Hour)):
		return at, fmt.Errorf("%s cannot be resumed: remove %s to start the demo afresh", path, dir)
	}
	return at, nil
}

func (p position) resumable(now time.Time) bool {
	return p.Version == positionVersion && now.Sub(p.Start) <= longestRun
}

// next is the start of another simulation, whose times and job ids are clear of this one's.
func (p position) next(now time.Time) position {
	start := event.Later(now.Add(-history), p.Fed).Truncate(time.Second).UTC()
	next := position{Version: positionVersion, Start: start, Fed: start, FirstJob: 4200}
	if !p.Start.IsZero() {
		next.FirstJob = p.FirstJob + 1000 + int(p.Fed.Sub(p.Start).Minutes())
	}
	return next
}

func (p position) save(dir string) error {
	text, err := json.Marshal(p)
	if err != nil {
		return err
	}
	path := filepath.Join(dir, positionFile)
	if err := os.WriteFile(path+".new", text, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

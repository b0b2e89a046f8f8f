package demo

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

const (
	positionFile    = "demo.json"
	positionVersion = 1
	// longestRun is the age beyond which a restart begins a new simulation, because re-running the old one would be slow.
	longestRun = 12 * time.Hour
)

// position is all that a restart needs, because the simulation repeats itself exactly.
type position struct {
	Version  int       `json:"version"`
	Start    time.Time `json:"start"`
	Fed      time.Time `json:"fed"`
	FirstJob int       `json:"first_job"`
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
	case json.Unmarshal(text, &at) != nil || at.Version != positionVersion || at.Fed.After(time.Now().Add(time.Hour)):
		return at, fmt.Errorf("%s cannot be resumed: remove %s to start the demo afresh", path, dir)
	}
	return at, nil
}

// next is the start of another simulation, whose job ids are clear of this one's.
func (p position) next(now time.Time) position {
	start := now.Add(-history).Truncate(time.Second).UTC()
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

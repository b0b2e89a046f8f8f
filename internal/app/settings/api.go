package settings

import (
	"errors"
	"time"
)

// API holds the keys under "api".
type API struct {
	// RequestsPerSecond is the rate that one user or node may keep up. Twice as many may come at once.
	RequestsPerSecond int `yaml:"requests_per_second"`
	// Patience is how long a request waits for the engine to learn of a job, or to take a change.
	Patience time.Duration `yaml:"patience"`
	// Socket is a path at which the server knows its host's users by their uid, as a login node does.
	Socket string `yaml:"socket"`
}

func defaultAPI() API { return API{RequestsPerSecond: 500, Patience: 2 * time.Second} }

// Validate refuses limits that would shut everyone out.
func (a API) Validate() error {
	if a.RequestsPerSecond < 1 || a.RequestsPerSecond > 1_000_000 {
		return errors.New("requests_per_second must be from 1 to 1000000")
	}
	if a.Patience > 4*time.Second {
		return errors.New("patience must be at most 4s, or agents give up first")
	}
	return nil
}

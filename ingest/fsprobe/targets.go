package fsprobe

import (
	"errors"
	"path"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/ingest/mounts"
)

// Settings say which file systems to probe, besides the network ones in the mount table.
type Settings struct {
	// Disabled turns off the probe, and the readings of free space.
	Disabled bool `yaml:"disabled"`
	// Paths are folders to probe, on file systems of any type.
	Paths []string `yaml:"paths"`
	// Ignore lists mount points to leave alone. * matches within one part of a path.
	Ignore []string `yaml:"ignore"`
}

// Validate checks the paths and patterns.
func (s Settings) Validate() error {
	if slices.ContainsFunc(s.Paths, func(name string) bool { return !path.IsAbs(name) }) {
		return errors.New("paths must each start with /")
	}
	for _, pattern := range s.Ignore {
		if _, err := path.Match(pattern, ""); err != nil || !path.IsAbs(pattern) {
			return errors.New("ignore must list mount points or patterns, such as /mnt/*")
		}
	}
	return nil
}

// target is one file system, and the folder through which it is asked.
type target struct {
	mounts.Mount
	folder string
	// timed is false for a disk of which only the free space is wanted.
	timed bool
}

// targets lists each file system once.
func (s Settings) targets(table mounts.Table) []target {
	var all []target
	positions := map[string]int{}
	add := func(t target) {
		identity := t.ID + " " + t.Source
		for _, key := range []string{t.Device(), identity} {
			if i, seen := positions[key]; seen {
				all[i].ReadOnly = all[i].ReadOnly && t.ReadOnly
				return
			}
		}
		positions[t.Device()], positions[identity], all = len(all), len(all), append(all, t)
	}
	for _, name := range s.Paths {
		folder := table.Resolve(name)
		m := table.Holding(folder)
		if m.Type == "" || m.Type == "autofs" {
			m = mounts.Mount{ID: folder, Point: folder}
		}
		add(target{m, folder, true})
	}
	automounters := map[string]bool{}
	for _, m := range table {
		automounters[m.Point] = m.Type == "autofs"
	}
	for _, m := range table {
		ignored := slices.ContainsFunc(s.Ignore, func(pattern string) bool { ok, _ := path.Match(pattern, m.Point); return ok })
		// Automounted folders are skipped, because probing them would keep them mounted for ever.
		if (m.Network() || m.Disk()) && !ignored && !automounters[path.Dir(m.Point)] {
			add(target{m, m.Point, m.Network()})
		}
	}
	return all
}

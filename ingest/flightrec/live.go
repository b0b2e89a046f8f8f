package flightrec

import "slices"

const (
	// perPoll is how many dumps are read at a time, and maxWaiting how many paths are kept.
	perPoll, maxWaiting = 32, 1 << 14
	// tries allows for a log that names a dump before it is written, and for NFS to show it.
	tries = 20
)

// Wanted holds the dumps that a running job's log has named, until they are read. The zero value is ready for use.
type Wanted struct {
	paths []string
	tried map[string]int
}

// Poll takes the paths that the log has newly named, and hands some that are waiting to read, which returns those that it could read.
func (w *Wanted) Poll(named []string, read func(paths []string) (done []string)) {
	for _, path := range named {
		if _, waiting := w.tried[path]; !waiting && len(w.paths) < maxWaiting {
			if w.tried == nil {
				w.tried = map[string]int{}
			}
			w.paths, w.tried[path] = append(w.paths, path), 0
		}
	}
	if len(w.paths) == 0 {
		return
	}
	some := slices.Clone(w.paths[:min(len(w.paths), perPoll)])
	w.paths = w.paths[len(some):]
	done := read(some)
	for _, path := range some {
		if w.tried[path]++; slices.Contains(done, path) || w.tried[path] >= tries {
			delete(w.tried, path)
		} else {
			w.paths = append(w.paths, path)
		}
	}
}

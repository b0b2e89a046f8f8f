package follow

import (
	"bytes"
	"cmp"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest/table"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
)

// The bounds of one search, which may be of a file system that thousands of jobs share.
const (
	maxSearchCalls = 1200
	// Of one folder, maxEntries are listed and maxLooked looked at.
	maxEntries, maxLooked = 4096, 256
	// maxDepth is how far below a starting folder it goes, and maxOldDepth through how many folders that have not changed.
	maxDepth, maxOldDepth = 8, 3
	// maxFound is how many files it gives, the last written.
	maxFound = 4
)

// search asks which metrics files some processes write. It is answered with the rights of their user.
type search struct {
	Proc procFS
	// PIDs has parents first.
	PIDs []int
	// Loss and Step are the site's names for those columns.
	Loss, Step string
	// Watch, if set, asks instead which of these files the processes are seen to write within For.
	Watch []foundFile
	For   time.Duration
}

// findings are what a search gives.
type findings struct {
	// Own are surely the job's. Unsure were written since it started, by nobody knows whom.
	Own, Unsure []foundFile
	// Calls is about how many requests it made of file systems.
	Calls int
}

type foundFile struct {
	Path     string
	Modified time.Time
	// Dated is set if the file system says when the file was made.
	Dated bool
}

// The formats of a metrics file.
const (
	tensorBoard = "TensorBoard"
	wandB       = "W&B"
	csv         = "CSV"
)

// formatOf goes by a file's name, and is empty for any other file.
func formatOf(path string) string {
	switch name := filepath.Base(path); {
	case strings.Contains(name, ".tfevents."):
		return tensorBoard
	case strings.HasSuffix(name, ".wandb"):
		return wandB
	case strings.HasSuffix(name, ".csv"), strings.HasSuffix(name, ".tsv"):
		return csv
	}
	return ""
}

var (
	// eventsName gives the host and the process that made a TensorBoard file. tensorboardX names neither so, and keeps its file open.
	eventsName = regexp.MustCompile(`\.tfevents\.\d+\.(.+?)\.(\d+)\.\d+(\.|$)`)
	// ofValidation matches the files that Keras and add_scalars keep beside the training's, with the same tags.
	ofValidation = regexp.MustCompile(`(?i)(^|[^a-z])(val|valid|validation|eval|evaluation|test)([^a-z]|$)`)
	// neverLogs matches the folders of packages and caches.
	neverLogs = regexp.MustCompile(`^\.|^(site-packages|dist-packages|node_modules|__pycache__|wandb|(ana|mini)conda\d?|miniforge\d?|venv)$`)
)

// searcher is one search under way.
type searcher struct {
	request
	findings
	// seen has the files and folders that have been looked at.
	seen  map[[2]uint64]bool
	queue []folder
}

type folder struct {
	path string
	// old counts the folders on the way here in which nothing has been made since the job started.
	depth, old int
}

// find takes the files that the processes hold open. Most loggers close theirs after each write,
// so it then looks in the folders that the processes point to, the changed ones first.
func (q request) find() findings {
	s := &searcher{request: q, seen: map[[2]uint64]bool{}}
	var starts []string
	for _, p := range q.Search.Proc.processes(q.Search.PIDs) {
		written := p.written()
		for _, path := range written {
			if formatOf(path) != "" {
				s.consider(p.root+path, true)
			}
		}
		for _, path := range p.folders(written) {
			starts = append(starts, p.root+path)
		}
	}
	for i, path := range starts {
		if !slices.Contains(starts[:i], path) {
			s.enqueue(path, folder{})
		}
	}
	for len(s.queue) > 0 && s.Calls < maxSearchCalls {
		next := slices.MinFunc(s.queue, func(a, b folder) int { return cmp.Or(a.old-b.old, a.depth-b.depth) })
		s.queue = slices.DeleteFunc(s.queue, func(f folder) bool { return f == next })
		s.list(next)
	}
	s.Own, s.Unsure = latest(s.Own), latest(s.Unsure)
	return s.findings
}

// stat returns nil for what is missing, or has been looked at under any name.
func (s *searcher) stat(path string) fs.FileInfo {
	if s.Calls >= maxSearchCalls {
		return nil
	}
	s.Calls++
	info, err := os.Stat(path)
	if err != nil {
		return nil
	}
	stat := info.Sys().(*syscall.Stat_t)
	id := [2]uint64{uint64(stat.Dev), stat.Ino} //nolint:unconvert // Its type differs between systems.
	if s.seen[id] {
		return nil
	}
	s.seen[id] = true
	return info
}

func (s *searcher) changed(info fs.FileInfo) bool {
	return !info.ModTime().Before(s.Started.Add(-clockSlack))
}

func (s *searcher) enqueue(path string, above folder) {
	info := s.stat(path)
	if info == nil || !info.IsDir() {
		return
	}
	f := folder{path, above.depth + 1, above.old}
	if !s.changed(info) && above.depth > 0 {
		f.old++
		// Two links mean that it has no folders in it, and so nothing new below it.
		if info.Sys().(*syscall.Stat_t).Nlink == 2 {
			return
		}
	}
	if f.depth <= maxDepth && f.old <= maxOldDepth {
		s.queue = append(s.queue, f)
	}
}

func (s *searcher) list(f folder) {
	dir, err := os.OpenFile(f.path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return
	}
	entries, _ := dir.ReadDir(maxEntries) // What could be listed is enough.
	dir.Close()
	const entriesPerCall = 100
	s.Calls += 1 + len(entries)/entriesPerCall
	entries = slices.DeleteFunc(entries, func(e fs.DirEntry) bool {
		return neverLogs.MatchString(e.Name()) || e.Type()&(fs.ModeDir|fs.ModeSymlink) == 0 && formatOf(e.Name()) == ""
	})
	// Runs are named by their job, their number or their date, so the likeliest names have the job's id or come last.
	rank := func(e fs.DirEntry) int {
		if strings.Contains(e.Name(), s.Job) {
			return 1 << 10
		}
		return len(e.Name())
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return cmp.Or(rank(b)-rank(a), cmp.Compare(b.Name(), a.Name())) })
	// A folder of thousands, such as a data set's, must leave calls for the others.
	for _, e := range entries[:min(len(entries), maxLooked>>min(2*f.old, 4))] {
		if path := filepath.Join(f.path, e.Name()); e.IsDir() || formatOf(path) == "" {
			s.enqueue(path, f)
		} else if formatOf(path) != wandB {
			s.consider(path, false)
		}
	}
}

// consider takes a file that has a metrics file's name, unless it is old, another's, or a table of something else.
func (s *searcher) consider(path string, held bool) {
	if info := s.stat(path); info == nil || !s.changed(info) {
		return
	}
	own := held
	if maker := eventsName.FindStringSubmatch(filepath.Base(path)); maker != nil && !held {
		host, _ := os.Hostname()
		pid, _ := strconv.Atoi(maker[2])
		if own = slices.Contains(s.Search.PIDs, pid); maker[1] != host {
			return
		}
	}
	s.Calls++
	file, info, err := openOwned(path, s.UID)
	if err != nil {
		return
	}
	defer file.Close()
	if formatOf(path) == csv && (!s.hasHeader(file) || held && s.Search.othersHold(info, s.UID)) {
		return
	}
	_, dated := birth(file)
	if found := (foundFile{path, info.ModTime(), dated}); own {
		s.Own = append(s.Own, found)
	} else {
		s.Unsure = append(s.Unsure, found)
	}
}

func (s *searcher) hasHeader(file io.Reader) bool {
	head, _ := io.ReadAll(io.LimitReader(file, 64<<10))
	first, _, whole := bytes.Cut(head, []byte("\n"))
	return whole && table.Recognise(first, trainlog.Settings{Loss: s.Search.Loss, Step: s.Search.Step}.IsHeader)
}

// latest keeps the files last written, newest first, without those of a validation if there are others.
func latest(files []foundFile) []foundFile {
	aside := func(f foundFile) bool {
		return ofValidation.MatchString(filepath.Base(filepath.Dir(f.Path))) || formatOf(f.Path) == csv && ofValidation.MatchString(filepath.Base(f.Path))
	}
	if slices.ContainsFunc(files, func(f foundFile) bool { return !aside(f) }) {
		files = slices.DeleteFunc(files, aside)
	}
	slices.SortFunc(files, func(a, b foundFile) int { return cmp.Or(b.Modified.Compare(a.Modified), cmp.Compare(a.Path, b.Path)) })
	return files[:min(len(files), maxFound)]
}

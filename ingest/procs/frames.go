package procs

import (
	"fmt"
	"path"
	"regexp"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// frame is a call in Python or, with no line, a function in a native library.
type frame struct {
	Name string `json:"name"`
	File string `json:"filename"`
	Line int    `json:"line"`
}

// stack has its innermost frame first.
type stack []frame

var (
	// libraryFile matches installed packages, the standard library, and generated code.
	libraryFile = regexp.MustCompile(`/(site|dist)-packages/|/lib(64)?/(python|pypy)\d[\d.]*t?/|^<frozen|^<string>|^<eval_with_key>|/torchinductor_`)
	// waitFile and waitName match the library code that a poll goes round in.
	waitFile = regexp.MustCompile(`(/|frozen )(threading|selectors|connection|queues?|synchronize|popen_fork|subprocess|socket|genericpath|` +
		`posixpath|pathlib|pathlib/\w+|glob|os|filelock/\w+|logging/__init__)(\.py|>)$`)
	waitName = regexp.MustCompile(`^_*(sleep|wait|poll|query|is_completed|is_alive|is_set)$`)
)

func (f frame) own() bool { return f.Line > 0 && !libraryFile.MatchString(f.File) }

func (f frame) is(file string, names ...string) bool {
	return path.Base(f.File) == file && slices.Contains(names, f.Name)
}

// String leaves out the file's folder, which may tell more than its user would share.
func (f frame) String() string {
	if f.Line <= 0 {
		return clean(fmt.Sprintf("%.100s (%.100s)", f.Name, path.Base(f.File)))
	}
	return clean(fmt.Sprintf("%.100s (%.100s:%d)", f.Name, path.Base(f.File), f.Line))
}

// fromOwn is the stack from the user's innermost frame outwards.
func (s stack) fromOwn() stack {
	if i := slices.IndexFunc(s, frame.own); i >= 0 {
		return s[i:]
	}
	return nil
}

// library is the frames inside the user's innermost.
func (s stack) library() stack { return s[:len(s)-len(s.fromOwn())] }

// threads splits a stack that begins in the thread for which the main thread waits.
func (s stack) threads() []stack {
	end := slices.IndexFunc(s, func(f frame) bool { return f.is("threading.py", "_bootstrap") }) + 1
	return []stack{s[:end], s[end:]}
}

// place is the stack without the innermost frames that only wait.
func (s stack) place() stack {
	for len(s) > 1 && !s[0].own() && (waitFile.MatchString(s[0].File) || waitName.MatchString(s[0].Name)) {
		s = s[1:]
	}
	return s
}

func (s stack) has(file string, names ...string) bool {
	return slices.ContainsFunc(s, func(f frame) bool { return f.is(file, names...) })
}

func (s stack) awaitsLoader() bool { return s.has("dataloader.py", "_get_data", "_try_get_data") }

func (s stack) inCollective() bool {
	return len(s) > 0 && path.Base(s.place()[0].File) == "distributed_c10d.py"
}

// fetching returns the part of a data loader worker's stack that is its own, or nil while it waits for work.
// A forked worker also has its parent's frames, as they were at the fork.
func (s stack) fetching() stack {
	loop := slices.IndexFunc(s, func(f frame) bool { return f.is("worker.py", "_worker_loop") })
	if loop < 0 || len(s[:loop+1].place()) == 1 && (loop == 0 || !s[loop-1].is("fetch.py", "fetch")) || loop > 0 && s[loop-1].is("queues.py", "get") {
		return nil
	}
	return s[:loop+1]
}

// motion compares a thread's takes. An idle thread has used next to no CPU and moved no data between them.
func motion(takes []stack, idle bool) event.Motion {
	alike := func(part func(stack) stack) bool {
		return !slices.ContainsFunc(takes, func(s stack) bool { return !slices.Equal(part(s), part(takes[0])) })
	}
	// A loop that polls and sleeps is at several lines of one function.
	function := func(s stack) stack {
		if s = slices.Clone(s.fromOwn()); len(s) > 0 {
			s[0].Line = 0
		}
		return s
	}
	switch {
	case len(takes) < 2:
		return ""
	case alike(func(s stack) stack { return s }):
		return event.MotionStill
	case alike(stack.place):
		return event.MotionCircling
	case idle && len(takes[0].fromOwn()) > 0 && alike(function):
		return event.MotionCircling
	}
	return event.MotionMoving
}

// retrying reports whether a thread that rests only goes from one sleep to another, as a loop of tries and back-offs does.
// One that waits for an answer is inside a client's library.
func retrying(takes []stack) bool {
	const mostSleeps = 3
	var sleeps []stack
	for _, s := range takes {
		if len(s) == 0 || !s[0].own() && s[0].Name != "sleep" {
			return false
		}
		if !slices.ContainsFunc(sleeps, func(other stack) bool { return slices.Equal(s, other) }) {
			sleeps = append(sleeps, s)
		}
	}
	return len(sleeps) <= mostSleeps && len(sleeps) < len(takes)
}

// usual is the take that was seen most often, so that ranks which circle in one wait show the same stack.
func usual(takes []stack) (best stack) {
	most := 0
	for _, take := range takes {
		count := 0
		for _, other := range takes {
			if slices.Equal(take, other) {
				count++
			}
		}
		if count >= most {
			best, most = take, count
		}
	}
	return best
}

// show writes stacks into a group, one after another, keeping the user's own frame of each.
func show(g *event.RankGroup, stacks ...stack) {
	var frames, own []string
	for _, s := range stacks {
		for _, f := range s {
			frames = append(frames, f.String())
		}
		if outer := s.fromOwn(); len(outer) > 0 {
			own = append(own, outer[0].String())
		}
	}
	g.Frames, g.Own = cut(frames, event.MaxFrames, own...), append(own, "")[0]
}

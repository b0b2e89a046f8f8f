package procs

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
)

// thread is one of py-spy's.
type thread struct {
	Name   string `json:"thread_name"`
	ID     int    `json:"os_thread_id"`
	Frames stack  `json:"frames"`
}

// parseDump picks the main thread. While that waits for a backward pass, the frames of autograd's thread go in front,
// as do those of any other thread that it waits for.
func parseDump(output []byte, pid int) (stack, error) {
	var threads []thread
	if err := json.Unmarshal(output, &threads); err != nil {
		return nil, fmt.Errorf("py-spy's output: %w", err)
	}
	threads = slices.DeleteFunc(threads, func(t thread) bool { return len(t.Frames) == 0 })
	if len(threads) == 0 {
		return nil, errors.New("the rank is running no Python code, as when its interpreter starts or exits")
	}
	// Python lists its oldest thread last.
	main := len(threads) - 1
	if i := slices.IndexFunc(threads, func(t thread) bool { return t.ID == pid || t.Name == "MainThread" }); i >= 0 {
		main = i
	}
	s := threads[main].Frames
	if s[0].is("graph.py", "_engine_run_backward") || s[0].is("__init__.py", "backward", "grad") {
		// Autograd's threads are the ones that Python did not start.
		for i, t := range threads {
			if i != main && !t.Frames.has("threading.py", "_bootstrap") {
				return slices.Concat(t.Frames, s), nil
			}
		}
	}
	return slices.Concat(awaitedThread(s, slices.Delete(threads, main, main+1)), s), nil
}

// housekeeping matches the files of threads that libraries keep beside any program.
var housekeeping = regexp.MustCompile(`/(tqdm|rich|wandb|jobwatch|tensorboard\w*|sentry_sdk|multiprocessing)/|/(pin_memory|futures/process)\.py$`)

// awaitedThread is the stack of the thread that the main thread waits for, or nil if there is none or it cannot be told.
func awaitedThread(main stack, others []thread) stack {
	inner := main.library()
	pooled := inner.has("_base.py", "result", "exception", "wait", "as_completed") || inner.has("thread.py", "shutdown", "_python_exit")
	if !pooled && !inner.has("threading.py", "join", "_shutdown") {
		return nil
	}
	var found []stack
	// Python lists its oldest thread last, so the choice is the same at each take.
	for _, t := range slices.Backward(others) {
		s := t.Frames
		atTask := s.has("thread.py", "run")
		keepsHouse := len(s.fromOwn()) == 0 && slices.ContainsFunc(s, func(f frame) bool { return housekeeping.MatchString(f.File) })
		if atTask || !pooled && s.has("threading.py", "_bootstrap") && !s.has("thread.py", "_worker") && !keepsHouse {
			found = append(found, s)
		}
	}
	// Any of a pool's tasks will do. Of unlike threads, one may be a heartbeat that nobody joins.
	if len(found) == 0 || !pooled && slices.ContainsFunc(found, func(s stack) bool { return !slices.Equal(s, found[0]) }) {
		return nil
	}
	return found[0]
}

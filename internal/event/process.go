package event

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// SourceProcesses is the collector of jobs' processes and their stacks.
const SourceProcesses = "processes"

// Processes is what one node saw of one job's processes.
type Processes struct {
	// Size is how many ranks the launcher says that the job has on all its nodes. Zero is unknown.
	Size int `json:"size,omitempty"`
	// Groups has each of the node's ranks once.
	Groups []RankGroup `json:"groups,omitempty"`
	// Scripted is set when nothing runs there but a shell script that sleeps or watches.
	Scripted bool `json:"scripted,omitempty"`
	// Problem says why frames are missing, as when py-spy is not installed or not allowed.
	Problem string `json:"problem,omitempty"`
	// Options is the value of JOBWATCH_OPTIONS in the first process that has one.
	Options string `json:"options,omitempty"`
}

// RankGroup is some ranks that are all in one state and one place. A rank stands for its process and all that descend from it.
type RankGroup struct {
	// Ranks is in rising order. A job with no launcher is rank 0.
	Ranks []int `json:"ranks"`
	// Nodes is filled in where the groups of several nodes are merged.
	Nodes []string     `json:"nodes,omitempty"`
	State ProcessState `json:"state,omitempty"`
	// Busy is set when the ranks used a CPU since the last look, more than a thread that polls now and then does.
	Busy bool `json:"busy,omitempty"`
	// Wait is the kernel's word for what a rank sleeps in, such as futex_wait, and Mount the file system that it waits for.
	Wait  string `json:"wait,omitempty"`
	Mount string `json:"mount,omitempty"`

	// Frames is a stack, innermost first, as "load_batch (train.py:5)". It holds no variables.
	Frames []string `json:"frames,omitempty"`
	// Own is the innermost frame that is in the user's own code and not in a library.
	Own string `json:"own,omitempty"`
	// Worker is set when Frames begins in the data loader's worker for which the rank waits.
	Worker bool   `json:"worker,omitempty"`
	Motion Motion `json:"motion,omitempty"`
}

// ProcessState is a rank's state in the kernel.
type ProcessState string

// The states of a rank.
const (
	ProcessRunning  ProcessState = "running"
	ProcessSleeping ProcessState = "sleeping"
	// ProcessBlocked is a sleep in the kernel on a disk or a file system, in which the rank has not run since the last look.
	ProcessBlocked ProcessState = "blocked"
	ProcessStopped ProcessState = "stopped"
	// ProcessGone is a rank that has exited while others of its launch live on.
	ProcessGone ProcessState = "gone"
)

// Motion is how a rank's stack differed between the takes of one look. It is empty after a single take.
type Motion string

// The motions of a stack.
const (
	MotionStill Motion = "still"
	// MotionCircling is a stack that moves only within one wait, as a loop that polls and sleeps does.
	MotionCircling Motion = "circling"
	MotionMoving   Motion = "moving"
)

// The limits of what one node says of one job.
const (
	MaxRankGroups = 16
	MaxNodeRanks  = 1024
	MaxFrames     = 24
)

func (p *Processes) validate() error {
	ranks, texts := 0, []string{p.Problem}
	for _, g := range p.Groups {
		ranks, texts = ranks+len(g.Ranks), append(append(texts, g.Wait, g.Mount, g.Own), g.Frames...)
		switch {
		case len(g.Ranks) == 0 || !slices.IsSorted(g.Ranks) || g.Ranks[0] < 0 || g.Ranks[len(g.Ranks)-1] > MaxRank:
			return fmt.Errorf(`a group needs "ranks" from 0 to %d, in rising order`, MaxRank)
		case len(g.Nodes) > 0:
			return errors.New(`a group takes no "nodes": it is on the event's node`)
		case len(g.Frames) > MaxFrames:
			return fmt.Errorf("a stack has at most %d frames", MaxFrames)
		case !slices.Contains([]ProcessState{"", ProcessRunning, ProcessSleeping, ProcessBlocked, ProcessStopped, ProcessGone}, g.State):
			return fmt.Errorf("unknown state %.40q: use running, sleeping, blocked, stopped or gone", g.State)
		case !slices.Contains([]Motion{"", MotionStill, MotionCircling, MotionMoving}, g.Motion):
			return fmt.Errorf("unknown motion %.40q: use still, circling or moving", g.Motion)
		}
	}
	if len(p.Groups) > MaxRankGroups || ranks > MaxNodeRanks || p.Size < 0 || p.Size > MaxRank+1 {
		return fmt.Errorf(`"processes" takes at most %d groups, %d ranks and a size of %d`, MaxRankGroups, MaxNodeRanks, MaxRank+1)
	}
	if len(p.Options) > MaxTextBytes {
		return fmt.Errorf(`"options" must be at most %d bytes`, MaxTextBytes)
	}
	if slices.ContainsFunc(texts, func(s string) bool { return len(s) > MaxNameBytes || strings.ContainsFunc(s, unicode.IsControl) }) {
		return fmt.Errorf(`each text in "processes" must be at most %d bytes, with no control characters`, MaxNameBytes)
	}
	return nil
}

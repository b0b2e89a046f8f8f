package event

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// SourceFlightRecorder is a saved dump of PyTorch's flight recorder. One that a followed log names has the log's source.
const SourceFlightRecorder = "flight_recorder"

// WorldGroup is the process group that holds every rank.
const WorldGroup = "0"

// Collective is how far one rank has come in one process group's collectives.
type Collective struct {
	// Group is the process group's name, or empty if that is unknown.
	Group string `json:"group,omitempty"`
	// GroupRank is the rank's number within the group.
	GroupRank int `json:"group_rank,omitempty"`
	// Members are the group's ranks, where they are known and evenly spaced.
	Members Spread `json:"members,omitzero"`
	// Sequence numbers the collective that the rank is Waiting in, or else its last. It is zero for none, or an unknown one.
	Sequence int64 `json:"sequence,omitempty"`
	Waiting  bool  `json:"waiting,omitempty"`
	// Operation is as all_reduce, and Shape describes its input.
	Operation string `json:"operation,omitempty"`
	Shape     string `json:"shape,omitempty"`
	// Frame is where the job's own code called it, as "step (train.py:30)".
	Frame string `json:"frame,omitempty"`
	// Absent are the group's ranks that PyTorch itself says never came, by their numbers within it.
	Absent []int `json:"absent,omitempty"`
	// WorldSize is how many ranks the job has said that it has, and RanksSeen how many it has at least.
	WorldSize int `json:"world_size,omitempty"`
	RanksSeen int `json:"ranks_seen,omitempty"`
}

// Spread is Count ranks from First on, Step apart.
type Spread struct {
	First int `json:"first"`
	Step  int `json:"step"`
	Count int `json:"count"`
}

// MaxAbsent bounds Collective.Absent.
const MaxAbsent = 16

// Bytes is the size of its texts and lists.
func (c *Collective) Bytes() int {
	return len(c.Group) + len(c.Operation) + len(c.Shape) + len(c.Frame) + 8*len(c.Absent)
}

func (c *Collective) validate() error {
	numbers := append([]int{c.GroupRank, c.Members.First, c.Members.Step, c.Members.Count, c.WorldSize, c.RanksSeen}, c.Absent...)
	if c.Sequence < 0 || len(c.Absent) > MaxAbsent || slices.ContainsFunc(numbers, func(n int) bool { return n < 0 || n > MaxRank }) {
		return fmt.Errorf(`"collective" takes no negative number, ranks up to %d, and at most %d that are absent`, MaxRank, MaxAbsent)
	}
	for _, text := range []string{c.Group, c.Operation, c.Shape, c.Frame} {
		if len(text) > MaxNameBytes || strings.ContainsFunc(text, unicode.IsControl) {
			return fmt.Errorf(`each text in "collective" must be at most %d bytes, with no control characters`, MaxNameBytes)
		}
	}
	return nil
}

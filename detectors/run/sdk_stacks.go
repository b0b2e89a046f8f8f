package run

import (
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stacks"
)

// maxPlaces is how many different stacks are kept for one job.
const maxPlaces = 64

// takeStack takes the stack in a heartbeat, and the work that it shows.
func (r *Run) takeStack(from *Reporter, rank *Rank, e *event.Event, at stats.Instant) {
	sum, last := crc32.ChecksumIEEE([]byte(e.Text)), rank.Place
	if sum != last {
		var g event.RankGroup
		g.Frames, g.Own = stacks.FromSDK(e.Text)
		rank.Place, rank.Doing = sum, stacks.DoingOf(&g)
	}
	from.keepPlace(sum, e.Text)
	// Go's stacks hold addresses and times, which change while it waits.
	if rank.Doing == stacks.Unknown {
		return
	}
	// A loop that waits keeps returning to the same few stacks.
	if !slices.Contains(rank.Stacks[:], sum) {
		if rank.Stacks[2] != 0 {
			from.Moved = max(from.Moved, at)
		}
		rank.Stacks = [3]uint32{sum, rank.Stacks[0], rank.Stacks[1]}
	}
	// A rank that waits for its GPU keeps a CPU busy too, but stays in one place. Where nodes see the processes, they know better.
	cores, _ := e.Values.Get(event.ProcessCores)
	if cores >= leastCores && !rank.Doing.Spins() && (rank.Device == "" || last != 0 && sum != last) && !r.Processes.Fresh(at) {
		r.Processes.Computed.extend(at.Add(-time.Second), at)
	}
}

func (r *Reporter) keepPlace(sum uint32, stack string) {
	if _, kept := r.Places[sum]; kept {
		return
	}
	if r.Places == nil {
		r.Places = map[uint32]string{}
	}
	if len(r.Places) >= maxPlaces {
		// Stacks this varied are those of a job at work. One that hangs sends its own again.
		clear(r.Places)
	} else if len(r.Places) >= 2*len(r.Ranks) {
		maps.DeleteFunc(r.Places, func(sum uint32, _ string) bool {
			return !slices.ContainsFunc(r.Ranks, func(rank *Rank) bool { return rank.Place == sum })
		})
	}
	r.Places[sum], r.PlaceBytes = strings.Clone(stack), 0
	for _, kept := range r.Places {
		r.PlaceBytes += len(kept)
	}
}

// StackOf returns a rank's last stack, as its SDK sent it.
func (r *Reporter) StackOf(rank *Rank) string { return r.Places[rank.Place] }

// parsedPlaces has the frames of each Python stack in which some rank is.
func (r *Reporter) parsedPlaces() map[uint32]event.RankGroup {
	parsed := map[uint32]event.RankGroup{}
	for _, rank := range r.Ranks {
		if _, done := parsed[rank.Place]; !done && rank.Doing != stacks.Unknown {
			var g event.RankGroup
			g.Frames, g.Own = stacks.FromSDK(r.StackOf(rank))
			parsed[rank.Place] = g
		}
	}
	return parsed
}

func (r *Reporter) find(number int) *Rank {
	if i, known := r.Index[number]; known {
		return r.Ranks[i]
	}
	return nil
}

func (r *Reporter) doingOf(number int) stacks.Doing {
	if rank := r.find(number); rank != nil {
		return rank.Doing
	}
	return stacks.Unknown
}

// DeviceOf returns the GPU that a rank has said it uses, if any.
func (r *Reporter) DeviceOf(number int) string {
	if rank := r.find(number); rank != nil {
		return rank.Device
	}
	return ""
}

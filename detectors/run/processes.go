package run

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stacks"
)

// Processes is what the job's nodes see of its processes.
type Processes struct {
	Nodes map[string]*nodeProcesses `cbor:"nodes,omitzero"`
	// Seen is the newest look at any node, and Every the usual time between a node's samples.
	Seen  stats.Instant `cbor:"seen,omitzero"`
	Every time.Duration `cbor:"every,omitzero"`
	// Worked is work that cannot be a wait: reading, writing, allocating, or stacks that move.
	// Computed is a busy CPU that nothing shows to be waiting, which it may still be.
	Worked   Spell  `cbor:"worked,omitzero"`
	Computed Spell  `cbor:"computed,omitzero"`
	Survey   Survey `cbor:"survey,omitzero"`
	// Looks counts those since Round, the time of the first of them.
	Looks int           `cbor:"looks,omitzero"`
	Round stats.Instant `cbor:"round,omitzero"`
	// Resting is how long the job has now shown no life, and Rest the longest such time that ended by itself.
	Resting time.Duration `cbor:"resting,omitzero"`
	Rest    time.Duration `cbor:"rest,omitzero"`
	// EarlyRest is the longest before any step was read.
	EarlyRest time.Duration `cbor:"early_rest,omitzero"`
	// Asked is when stacks were last asked for, and Backoff grows with each time since the last step.
	// Wanted is set until the engine has passed the request on.
	Backoff time.Duration `cbor:"backoff,omitzero"`
	Asked   stats.Instant `cbor:"asked,omitzero"`
	Wanted  bool          `cbor:"-"`
}

// Spell is a stretch of work. It began at Since, and was last seen between From and At.
type Spell struct {
	Since stats.Instant `cbor:"since,omitzero"`
	From  stats.Instant `cbor:"from,omitzero"`
	At    stats.Instant `cbor:"at,omitzero"`
}

func (s *Spell) extend(from, at stats.Instant) {
	const pause = 15 * time.Second
	if s.At == 0 || from.Since(s.At) > pause {
		s.Since = from
	}
	s.From, s.At = max(s.From, from), max(s.At, at)
}

type nodeProcesses struct {
	Watch   Watch           `cbor:"watch,omitzero"`
	Sample  event.Processes `cbor:"sample,omitzero"`
	Stacks  event.Processes `cbor:"stacks,omitzero"`
	Stacked stats.Instant   `cbor:"stacked,omitzero"`
	Memory  float64         `cbor:"memory,omitzero"`
	Limit   float64         `cbor:"limit,omitzero"`
	// Arrived is when its last sample did, on the service's clock.
	Arrived stats.Instant `cbor:"arrived,omitzero"`
}

// The least that counts as work. Heartbeats, polls and a retry's log lines stay under these.
const (
	leastIO     = 32 << 10
	leastGrowth = 1 << 20
	leastCores  = 0.25
)

// Fresh reports whether the processes were being watched at a time.
func (p *Processes) Fresh(at stats.Instant) bool { return p.Seen != 0 && at.Since(p.Seen) <= p.lapse() }

// EachNode gives, for each node that still has processes of the job, when its last sample arrived and how often they come.
func (p *Processes) EachNode(visit func(node string, arrived stats.Instant, every time.Duration)) {
	for name, node := range p.Nodes {
		if node.Watch.Beat != 0 && !node.left() {
			visit(name, cmp.Or(node.Arrived, node.Watch.Beat), node.Watch.Every)
		}
	}
}

// lapse is how long a node can go unheard before what it last said no longer holds.
func (p *Processes) lapse() time.Duration { return max(5*p.Every/2, 5*time.Second) }

func (r *Run) countProcesses(e *event.Event, at, now stats.Instant) {
	p := &r.Processes
	node := entryOf(&p.Nodes, e.Node)
	from := at
	if e.Type == event.TypeStacks {
		if at < node.Stacked {
			return
		}
		node.Stacks, node.Stacked = *e.Processes, at
	} else {
		if at < node.Watch.Beat {
			return
		}
		from = cmp.Or(node.Watch.Beat, at)
		node.Watch.beat(at, r.Patience.Tolerance())
		node.takeSample(e.Processes)
		node.Arrived = now
		p.Every = cmp.Or(node.Watch.Every, 10*time.Second)
		from = max(from, node.Watch.Since)
	}
	p.Seen = max(p.Seen, at)

	cores, rated := e.Values.Get(event.ProcessCores)
	io, _ := e.Values.Get(event.ProcessIO)
	busy := r.computing(node, e) || cores >= leastCores && !slices.ContainsFunc(e.Processes.Groups, func(g event.RankGroup) bool { return g.Busy })
	var grew bool
	if memory, known := e.Values.Get(event.ProcessMemory); known {
		grew, node.Memory = node.Memory > 0 && math.Abs(memory-node.Memory) >= leastGrowth, memory
		node.Limit, _ = e.Values.Get(event.ProcessMemoryLimit)
	}
	moves := slices.ContainsFunc(e.Processes.Groups, func(g event.RankGroup) bool { return g.Motion == event.MotionMoving })
	switch {
	case moves || io >= leastIO || grew && cores >= leastCores:
		p.Worked.extend(from, at)
	case busy || e.Type == event.TypeProcesses && !rated && !node.left(): // A first sample has no rates, and missing is not idle.
		p.Computed.extend(from, at)
	}
	if r.surveyDue(at) {
		p.Survey = r.survey()
	}
	// Stacks, or another node's samples, can overtake a backlog. The step back in time would pass for the end of a rest.
	if p.Seen.Since(node.Watch.Beat) <= p.lapse() {
		r.noteRest(at)
	}
}

// takeSample remembers which ranks a node had when it has none left, since their peers on other nodes may live on.
func (n *nodeProcesses) takeSample(sample *event.Processes) {
	if len(sample.Groups) > 0 || len(n.Sample.Groups) == 0 {
		n.Sample = *sample
		return
	}
	gone := event.RankGroup{State: event.ProcessGone}
	for _, g := range n.Sample.Groups {
		gone.Ranks = append(gone.Ranks, g.Ranks...)
	}
	slices.Sort(gone.Ranks)
	n.Sample.Groups = []event.RankGroup{gone}
}

// computing reports whether a node has more busy ranks than waiting explains. A rank polls while it
// waits in a collective, and also while it waits for a GPU that is itself waiting.
func (r *Run) computing(node *nodeProcesses, e *event.Event) bool {
	stacked := r.stacksOf(node)
	busy, waiting, still := 0, 0, false
	for _, g := range e.Processes.Groups {
		for _, rank := range g.Ranks {
			if !g.Busy || g.State == event.ProcessStopped {
				break
			}
			doing := r.SDK.doingOf(rank)
			if i := slices.IndexFunc(stacked, func(s event.RankGroup) bool { return len(s.Frames) > 0 && slices.Contains(s.Ranks, rank) }); i >= 0 {
				doing, still = stacks.DoingOf(&stacked[i]), true
			}
			if busy++; doing.Spins() {
				waiting++
			}
		}
	}
	return busy > max(waiting, r.GPUs.waiting(e.Node, still))
}

// stacksOf returns a node's last stacks, unless the job has moved on since.
func (r *Run) stacksOf(node *nodeProcesses) []event.RankGroup {
	if node.Stacked == 0 || node.Stacked < max(r.LastStep().At, r.Processes.Worked.From) {
		return nil
	}
	return node.Stacks.Groups
}

// Life is when the job last made a step, or its processes or GPUs last did anything.
func (r *Run) Life() stats.Instant {
	life := max(r.LastStep().At, r.Processes.Worked.From, r.Processes.Computed.From)
	if r.GPUs.LowSince == 0 {
		life = max(life, r.GPUs.Busy)
	}
	return life
}

// noteRest learns how long the job sleeps between its rounds.
func (r *Run) noteRest(at stats.Instant) {
	p := &r.Processes
	resting := at.Since(max(r.Life(), p.Worked.At, p.Computed.At, p.Survey.Since, r.Resumed))
	stepped := r.Lead().Stepped()
	if resting < p.Resting-p.Every/2 {
		if stepped && r.Lead().Pace.Began < at.Add(-p.Resting) {
			p.Rest = max(p.Rest, p.Resting+p.Every)
		} else {
			p.EarlyRest = max(p.EarlyRest, p.Resting+p.Every)
		}
	}
	// A log that is held back shows its first steps late, and the rests before were probably among them.
	if lead := r.Lead(); stepped && lead.Pace.BurstSteps > 0 && lead.Polls.Chunk >= bufferBytes {
		p.Rest = max(p.Rest, p.EarlyRest)
	}
	// What is learnt is a pause of the job's own making.
	if p.Resting = resting; resting < p.Every || p.Survey.Sign >= SignBlocked || stepped && r.Phase().Long() || r.Suspended {
		p.Resting = 0
	}
}

// AskForStacks has the engine ask the job's nodes for its stacks.
func (p *Processes) AskForStacks(at stats.Instant) {
	const first, longest = 20 * time.Second, 5 * time.Minute
	p.Asked, p.Wanted, p.Backoff = at, true, min(max(2*p.Backoff, first), longest)
}

// Memory is the node on which the job is nearest to its limit of memory, with the share that it uses there.
func (p *Processes) Memory() (worst string, share float64) {
	for name, node := range p.Nodes {
		if used := node.Memory / node.Limit; node.Limit > 0 && (used > share || used == share && name < worst) {
			worst, share = name, used
		}
	}
	return worst, share
}

// Size is how many ranks the job's launcher has, or zero if that is unknown.
func (p *Processes) Size() (size int) {
	for _, node := range p.Nodes {
		size = max(size, node.Sample.Size)
	}
	return size
}

// NodeOf returns the node on which a rank was last seen, or nothing if none has it or several do.
func (p *Processes) NodeOf(rank int) (found string) {
	for name, node := range p.Nodes {
		if slices.ContainsFunc(node.Sample.Groups, func(g event.RankGroup) bool { return slices.Contains(g.Ranks, rank) }) {
			if found != "" {
				return ""
			}
			found = name
		}
	}
	return found
}

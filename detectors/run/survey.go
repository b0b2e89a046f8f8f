package run

import (
	"cmp"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stacks"
)

// Sign is what a job's ranks show when they do no work. A higher one is a surer sign of a hang. Its number is stored.
type Sign uint8

// The signs.
const (
	// SignAsleep may be the job's own wish.
	SignAsleep Sign = iota
	// SignAwaited is some ranks waiting for others, or having exited before them.
	SignAwaited
	SignBlocked
	// SignDeadlocked is every rank that is left waiting for another.
	SignDeadlocked
	SignStopped
)

// Survey sums up the last looks at all the job's nodes.
type Survey struct {
	// Every node that is watched has been so from Since until At, and had its stacks taken at Stacked or later.
	Since   stats.Instant `cbor:"since,omitzero"`
	At      stats.Instant `cbor:"at,omitzero"`
	Stacked stats.Instant `cbor:"stacked,omitzero"`
	// Whole is set when no part of the job goes unseen.
	Whole bool `cbor:"whole,omitzero"`
	Ranks int  `cbor:"ranks,omitzero"`
	Sign  Sign `cbor:"sign,omitzero"`
	// Frozen is set when every rank is stopped, as a scheduler does to suspend a job.
	Frozen bool `cbor:"frozen,omitzero"`
	// Trains is set when a stack is inside a training loop, and Programs when more than a shell script runs.
	Trains   bool `cbor:"trains,omitzero"`
	Programs bool `cbor:"programs,omitzero"`
	// Signed is when the sign was first seen.
	Signed stats.Instant `cbor:"signed,omitzero"`
	// These are set when some rank waits for its peers, for them to join, in an event loop, and to be asked.
	Joins   bool `cbor:"joins,omitzero"`
	Waits   bool `cbor:"waits,omitzero"`
	Serves  bool `cbor:"serves,omitzero"`
	Prompts bool `cbor:"prompts,omitzero"`
}

// surveysOfRound is about how often a large job is surveyed while each of its nodes reports once.
const surveysOfRound = 16

// surveyDue counts a look. A survey goes through all the nodes, so a large job gets one only each second, after each
// share of its nodes, and after the last. One that is out of date shows the job watched for less long, and so opens nothing early.
func (r *Run) surveyDue(at stats.Instant) bool {
	p := &r.Processes
	if at.Since(p.Round) >= time.Second {
		p.Round, p.Looks = at, 0
	}
	p.Looks++
	nodes := len(p.Nodes)
	// In the first round every node is the last so far.
	last := p.Looks%nodes == 0 && (nodes == r.Nodes || p.Survey.Since < p.Round)
	return p.Looks == 1 || last || p.Looks%(1+(nodes-1)/surveysOfRound) == 0
}

func (r *Run) survey() (s Survey) {
	p := &r.Processes
	nodes, size, live, waiting, stopped := 0, 0, 0, 0, 0
	s.At, s.Stacked = p.Seen, p.Seen
	for name, view := range r.views() {
		nodes, size, s.Programs = nodes+1, max(size, view.Size), s.Programs || len(view.Groups) > 0 && !view.Scripted
		if node := p.Nodes[name]; !node.left() {
			s.Since, s.At, s.Stacked = max(s.Since, node.Watch.Since), min(s.At, max(node.Watch.Beat, node.Stacked)), min(s.Stacked, node.Stacked)
		}
		for _, g := range view.Groups {
			doing := cmp.Or(stacks.DoingOf(&g), r.SDK.doingOf(g.Ranks[0]))
			s.Ranks, s.Serves, s.Prompts = s.Ranks+len(g.Ranks), s.Serves || doing == stacks.EventLoop, s.Prompts || doing == stacks.Prompt
			s.Trains = s.Trains || stacks.Trains(&g)
			switch {
			case g.State == event.ProcessGone:
				s.Sign = max(s.Sign, SignAwaited)
				continue
			case g.State == event.ProcessStopped:
				s.Sign, stopped = SignStopped, stopped+len(g.Ranks)
			case g.State == event.ProcessBlocked:
				s.Sign = max(s.Sign, SignBlocked)
			case doing.WaitsForPeers():
				s.Sign, s.Joins, waiting = max(s.Sign, SignAwaited), s.Joins || doing == stacks.Joining, waiting+len(g.Ranks)
			}
			live += len(g.Ranks)
		}
	}
	// One rank that was never seen has probably never started. More are probably on a node that nobody watches.
	s.Whole = live > 0 && (size > 0 && s.Ranks >= size || nodes >= r.Nodes && s.Ranks >= size-1 && (s.Ranks >= size || waiting == live))
	s.Waits, s.Frozen = waiting > 0, stopped > 0 && stopped == live
	if s.Whole && waiting == live && s.Ranks > 1 {
		s.Sign = max(s.Sign, SignDeadlocked)
	}
	if s.Signed = p.Survey.Signed; s.Sign != p.Survey.Sign {
		s.Signed = p.Seen
	}
	return s
}

// views is what is known of each node that is watched. A node that the job has left says so once, and no more.
// Its ranks count as gone only while the rest of their launch lives on.
func (r *Run) views() map[string]*event.Processes {
	p, views := &r.Processes, map[string]*event.Processes{}
	size, ranks := 0, 0
	for name, node := range p.Nodes {
		if !node.left() && p.Seen.Since(node.Watch.Beat) <= p.lapse() {
			views[name], size = r.viewOf(node), max(size, node.Sample.Size)
			for _, g := range node.Sample.Groups {
				ranks += len(g.Ranks)
			}
		}
	}
	for name, node := range p.Nodes {
		if node.left() {
			if views[name] = new(event.Processes); node.Sample.Size == size && ranks < size {
				views[name] = &node.Sample
			}
		}
	}
	return views
}

func (n *nodeProcesses) left() bool {
	return n.Watch.Beat != 0 && !slices.ContainsFunc(n.Sample.Groups, func(g event.RankGroup) bool { return g.State != event.ProcessGone })
}

// viewOf returns a node's stacks while they still hold, and otherwise its last sample.
func (r *Run) viewOf(node *nodeProcesses) *event.Processes {
	if r.stacksOf(node) != nil && (node.Stacked >= node.Watch.Beat || slices.Equal(haltedRanks(&node.Stacks), haltedRanks(&node.Sample))) {
		return &node.Stacks
	}
	return &node.Sample
}

func haltedRanks(p *event.Processes) (ranks []int) {
	for _, g := range p.Groups {
		if g.State != event.ProcessRunning && g.State != event.ProcessSleeping {
			ranks = append(ranks, g.Ranks...)
		}
	}
	slices.Sort(ranks)
	return ranks
}

// Stacks groups the job's ranks by where they are, and says why frames are missing if they are.
// The SDK's stacks stand in for those that the nodes could not take.
func (r *Run) Stacks(at stats.Instant) (groups []event.RankGroup, problem string) {
	byNode, seen := map[string]*event.Processes{}, map[int]bool{}
	add := func(node string, g event.RankGroup, size int) {
		view := entryOf(&byNode, node)
		view.Groups, view.Size = append(view.Groups, g), size
	}
	places := r.SDK.parsedPlaces()
	var views map[string]*event.Processes
	if r.Processes.Fresh(at) {
		views = r.views()
	}
	for name, view := range views {
		problem = max(problem, view.Problem)
		for _, g := range view.Groups {
			for _, number := range g.Ranks {
				one := g
				one.Ranks, seen[number] = []int{number}, true
				if rank := r.SDK.find(number); rank != nil && len(g.Frames) == 0 && g.State != event.ProcessGone {
					one.Frames, one.Own = places[rank.Place].Frames, places[rank.Place].Own
				}
				add(name, one, view.Size)
			}
		}
	}
	for _, rank := range r.SDK.Ranks {
		if g := places[rank.Place]; !seen[rank.Number] && len(places) > 0 {
			g.Ranks, g.Busy = []int{rank.Number}, rank.Device != "" && rank.Doing != stacks.Loading // A rank polls its GPU.
			add(rank.Node, g, 0)
		}
	}
	return stacks.Merge(byNode), problem
}

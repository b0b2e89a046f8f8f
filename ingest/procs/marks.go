package procs

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// scheme is how one family of launchers numbers its ranks. The first variable that is set counts.
type scheme struct{ ranks, sizes []string }

var (
	torchScheme = scheme{[]string{"RANK", "LOCAL_RANK"}, []string{"WORLD_SIZE"}}
	mpiScheme   = scheme{
		[]string{"OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PALS_RANKID", "PMI_RANK", "PMIX_RANK", "ALPS_APP_PE"},
		[]string{"OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE"},
	}
	slurmScheme = scheme{[]string{"SLURM_PROCID"}, []string{"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"}}
	// schemes has the innermost launchers first.
	schemes = []scheme{torchScheme, mpiScheme, slurmScheme}

	mpiLauncher = regexp.MustCompile(`^(mpi|orte|prte|hydra|pmi|pals|aprun)`)
	// collectiveThread matches the threads of torch.distributed, gloo, NCCL and CUDA.
	collectiveThread = regexp.MustCompile(`(?m)^(pt_gloo|pt_nccl|pt_tcpstore|gloo_|NCCL|cuda)`)
)

// mark is a rank's number, which a process shares with its descendants.
type mark struct {
	rank, size int
	launch     launch
	// outer is set when ranks of another launch run beneath it, as torchrun's do under a Slurm task.
	outer bool
}

// launch tells apart job steps, and one launcher's restarts. A job with no launcher has the zero value.
type launch struct {
	pid      int
	started  int64
	restarts string
}

// lineage is what stays true of a process when its relatives have ended.
type lineage struct {
	// launchedBy is its launch, and numbered the rank that it was given where no variable says.
	launchedBy launch
	numbered   *mark
	// launches is set for an unlisted program that starts ranks, and ranks is how many it has been seen with at once.
	launches bool
	ranks    int
}

// assignRanks marks the processes that belong to a rank.
func (j *job) assignRanks(ctx context.Context, t *Table) {
	for _, p := range j.members {
		parent := p.inside()
		if parent != nil {
			p.mark = parent.mark
		}
		if p.side() {
			p.mark = nil
			continue
		}
		// A rank that sets RANK for itself passes it on to its helpers, which are no ranks.
		if parent == nil || parent.role != roleWork || parent.launches {
			p.remark(p.ownMark())
		}
		if p.role == roleWork && !p.launches {
			p.findLaunchedChildren()
			p.findSpawnedChildren(ctx, t)
		}
		if p.numbered != nil {
			if p.mark != nil && p.mark.launch == p.numbered.launch {
				p.mark = nil // its parent is a fellow rank
			}
			p.remark(new(*p.numbered))
		}
	}
	for _, p := range j.members {
		if p.mark != nil && p.mark.outer {
			p.mark = nil
		}
		if p.role == roleLauncher && !p.side() {
			for above := p; above != nil; above = above.inside() {
				above.mark = nil
			}
		}
	}
	j.markSoleRank()
}

func (p *process) remark(m *mark) {
	if m != nil {
		if p.mark != nil {
			p.mark.outer = true
		}
		p.mark = m
	}
}

func (p *process) side() bool {
	for ; p != nil; p = p.inside() {
		if p.role == roleSide {
			return true
		}
	}
	return false
}

// markSoleRank makes rank 0 of a job that has no ranks, unless all that it has here is a launcher and the script around it.
func (j *job) markSoleRank() {
	works, launches := false, false
	for _, p := range j.members {
		if p.mark != nil {
			return
		}
		if !p.side() {
			works, launches = works || p.role == roleWork && !p.aboveLauncher(), launches || p.role == roleLauncher
		}
	}
	if launches && !works {
		return
	}
	sole := &mark{}
	for _, p := range j.members {
		if !p.side() && !p.aboveLauncher() {
			p.mark = sole
		}
	}
}

func (p *process) aboveLauncher() bool {
	return p.role == roleLauncher || p.role != roleSide && slices.ContainsFunc(p.children, (*process).aboveLauncher)
}

// ownMark is the rank that the process has in its environment and did not just inherit, or nil.
func (p *process) ownMark() *mark {
	var inherited environment
	candidates := schemes
	if parent := p.inside(); parent != nil {
		inherited = parent.env
	}
	// What a launcher has set counts, and not a RANK that the batch script exported to every task.
	switch {
	case p.parent == nil:
	case p.parent.name == stepDaemon:
		candidates = []scheme{slurmScheme}
	case p.parent.role == roleLauncher && mpiLauncher.MatchString(p.parent.name):
		candidates, inherited = []scheme{mpiScheme}, nil
	case p.parent.role == roleLauncher && p.parent.name != "srun":
		if _, ok := p.env.count(event.MaxRank, "LOCAL_RANK"); ok {
			inherited = nil
		}
	}
	if p.parent != nil && p.image == p.parent.image && p.name == p.parent.name && p.inside() != nil {
		return nil // a fork that has not yet become the rank's program
	}
	for _, s := range candidates {
		rank, ok := p.env.count(event.MaxRank, s.ranks...)
		// A batch script is task 0 of no step.
		if !ok || s.ranks[0] == slurmScheme.ranks[0] && p.env["SLURM_STEP_ID"] == "" ||
			!slices.ContainsFunc(s.ranks, func(name string) bool { return p.env[name] != inherited[name] }) {
			continue
		}
		size, _ := p.env.count(event.MaxRank+1, s.sizes...)
		if s.ranks[0] == torchScheme.ranks[0] && p.env["RANK"] == "" {
			rank += p.firstOfNode()
		}
		return &mark{rank: min(rank, event.MaxRank), size: size, launch: p.launchOf()}
	}
	return nil
}

// firstOfNode is the rank of local rank 0, for a launcher that gives only the node's number.
func (p *process) firstOfNode() int {
	node, _ := p.env.count(event.MaxRank, "NODE_RANK", "GROUP_RANK")
	each, _ := p.env.count(event.MaxNodeRanks, "LOCAL_WORLD_SIZE")
	if p.parent != nil {
		each = cmp.Or(each, p.parent.ranks)
	}
	return node * each
}

// launchOf goes by the nearest ancestor that starts ranks, or else by the parent.
func (p *process) launchOf() launch {
	if p.launchedBy == (launch{}) {
		by := cmp.Or(p.parent, p)
		for above := p.parent; above != nil; above = above.parent {
			if above.role == roleLauncher || above.launches {
				by = above
				break
			}
			if above.job != p.job {
				break
			}
		}
		p.launchedBy = launch{by.pid, by.started, p.env["TORCHELASTIC_RESTART_COUNT"]}
	}
	return p.launchedBy
}

// findLaunchedChildren recognises a program that sets its children's ranks: a launcher of the user's own, or Lightning,
// whose first process becomes local rank 0 and starts its own script again for each of the others.
func (p *process) findLaunchedChildren() {
	ranks := map[int]bool{}
	var copies []*process
	for _, child := range p.children {
		if child.role == roleSide || child.job != p.job || child.env["RANK"] == p.env["RANK"] && child.env["LOCAL_RANK"] == p.env["LOCAL_RANK"] {
			continue
		}
		if local, ok := child.env.count(event.MaxRank, "LOCAL_RANK", "RANK"); ok && !child.spawned {
			ranks[local] = true
			if child.name == p.name {
				copies = append(copies, child)
			}
		}
	}
	local := func(child *process) int {
		n, _ := child.env.count(event.MaxNodeRanks, "LOCAL_RANK")
		return n
	}
	if len(copies) == 0 || slices.ContainsFunc(copies, func(child *process) bool { return local(child) == 0 || child.env["RANK"] != p.env["RANK"] }) {
		if p.launches = len(ranks) > 1 && p.numbered == nil; p.launches {
			p.ranks = len(ranks)
		}
		return
	}
	for _, child := range copies {
		p.ranks = max(p.ranks, local(child)+1)
	}
	size, _ := copies[0].env.count(event.MaxRank+1, "WORLD_SIZE")
	first, by := min(copies[0].firstOfNode(), event.MaxRank-p.ranks), launch{pid: p.pid, started: p.started}
	p.numbered = &mark{rank: first, size: size, launch: by}
	for _, child := range copies {
		child.numbered = &mark{rank: first + local(child), size: size, launch: by}
	}
}

// findSpawnedChildren recognises torch.multiprocessing.spawn, which tells each rank its number in no place that can be read.
// Its children differ from a pool's by having the threads of collectives or of CUDA when their parent has none.
// They are numbered in the order in which they started.
func (p *process) findSpawnedChildren(ctx context.Context, t *Table) {
	for _, spawned := range []bool{true, false} {
		var children []*process
		for _, child := range p.children {
			if child.worker() && child.spawned == spawned && child.comm != "pt_data_worker" {
				children = append(children, child)
			}
		}
		fresh := slices.ContainsFunc(children, func(child *process) bool { return child.numbered == nil })
		// With fewer than before, some have exited, and the rest keep their numbers.
		if !fresh || len(children) < max(p.ranks, 2) || !t.haveCollectives(ctx, children[:2]...) || t.haveCollectives(ctx, p) {
			continue
		}
		node, _ := p.env.count(event.MaxRank, "NODE_RANK")
		nodes := 0
		if p.mark != nil {
			node, nodes = p.mark.rank, p.mark.size
		}
		p.ranks = len(children)
		by := launch{p.pid, p.started, strconv.Itoa(children[0].pid)}
		for i, child := range children {
			child.numbered = &mark{rank: min(node*p.ranks+i, event.MaxRank), size: min(nodes*p.ranks, event.MaxRank+1), launch: by}
		}
	}
}

func (t *Table) haveCollectives(ctx context.Context, processes ...*process) bool {
	proc := t.proc
	threaded := slices.DeleteFunc(slices.Clone(processes), func(p *process) bool { return p.threads < 2 })
	for _, found := range each(ctx, &t.guard, "comm", pidsOf(threaded), func(pid int) bool {
		var names strings.Builder
		for _, thread := range proc.threads(pid) {
			names.WriteString(proc.read(pid, thread+"comm"))
		}
		return collectiveThread.MatchString(names.String())
	}) {
		if found {
			return true
		}
	}
	return false
}

// maxThreads bounds how many of a process's threads are read.
const maxThreads = 256

// threads returns the folders of a process's threads, such as "task/41/".
func (root procFS) threads(pid int) (folders []string) {
	ids, _ := numbered(root.path(pid, "task")) // A process that has ended has none.
	for _, id := range ids[max(len(ids)-maxThreads, 0):] {
		folders = append(folders, threadFolder(id))
	}
	return folders
}

func threadFolder(id int) string { return "task/" + strconv.Itoa(id) + "/" }

package stacks

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Doing is what a stack shows a rank doing. Its number is stored.
type Doing uint8

// What a rank can be doing.
const (
	Unknown Doing = iota
	Collective
	Loading
	Other
	// Prompt is waiting to be asked: in a debugger, between a notebook's cells, or in a server's loop.
	Prompt
	// Backward is the backward pass, in which DDP waits for AllReduce. It may also be computing.
	Backward
	// Joining is waiting for the other ranks to start.
	Joining
	// EventLoop is waiting in one, as a server does, and also a program that has hung.
	EventLoop
)

// WaitsForPeers reports whether a rank that stays there is waiting for other ranks.
func (d Doing) WaitsForPeers() bool { return d.Spins() || d == Backward }

// Spins reports whether a CPU that is busy there is only polling.
func (d Doing) Spins() bool { return d == Collective || d == Joining }

// signs are matched against a stack's library frames, a line each, from the innermost up to the user's own. The first that fits wins.
var signs = []struct {
	doing Doing
	frame *regexp.Regexp
}{
	{Prompt, sign(`\(bdb\.py:|^(do_wait_suspend|prompt_for_code) |^raw_input \(code\.py:`)},
	{Prompt, sign(`^(serve_forever|run_app|wait_for_termination|block_thread) |^(accept \(socket|run \(server|main_loop \(worker)\.py:`)},
	{Joining, sign(`^(init_process_group|_store_based_barrier|next_rendezvous|P?MPI_Init\w*) |\(rendezvous\.py:`)},
	{Collective, sign(`\((distributed_c10d|_functional_collectives|mpi_ops|multihost_utils)\.py:|^P?MPI_|\(lib(mpi\w*|open-pal|ucp|uct|fabric|psm2|[nr]ccl)\b|\(mca_\w+\.so`)},
	// DDP's own collectives are calls into C++, so only the innermost frame shows them.
	{Collective, sign(`\A(_pre_forward|_distributed_broadcast_coalesced|_check_global_requires_backward_grad_sync|forward) \(distributed\.py:|` +
		`\A(_verify_param_shape_across_processes|_sync_params_and_buffers) `)},
	{Backward, sign(`\A(_engine_run_backward |backward \(__init__\.py:|\S+ \(_ddp\.py:)`)},
	{Loading, sign(`\((dataloader|fetch)\.py:|^_worker_loop `)},
	{EventLoop, sign(`^run_forever `)},
}

var betweenCells, inCell = sign(`^run_forever (?s:.*)\(kernelapp\.py:`), sign(`^(run_code|do_execute) `)

func sign(pattern string) *regexp.Regexp { return regexp.MustCompile(`(?m)` + pattern) }

// DoingOf reads a group's stack.
func DoingOf(g *event.RankGroup) Doing {
	if len(g.Frames) == 0 {
		return Unknown
	}
	inner, all := strings.Join(libraryFrames(g), "\n"), strings.Join(g.Frames, "\n")
	if betweenCells.MatchString(all) && !inCell.MatchString(all) {
		return Prompt
	}
	for _, s := range signs {
		// A data set's code is the user's own, and runs inside the loader.
		if s.frame.MatchString(inner) || s.doing == Loading && (g.Worker || s.frame.MatchString(all)) {
			return s.doing
		}
	}
	return Other
}

var trainingLoop = sign(`^(training_step|train_step|_inner_training_loop|_engine_run_backward) |\((training_epoch_loop|fit_loop)\.py:`)

// Trains reports whether a group's stack is inside a framework's training loop.
func Trains(g *event.RankGroup) bool { return slices.ContainsFunc(g.Frames, trainingLoop.MatchString) }

func libraryFrames(g *event.RankGroup) []string {
	if own := slices.Index(g.Frames, g.Own); own >= 0 {
		return g.Frames[:own]
	}
	return g.Frames
}

// callOf names the call in which a group waits for its peers, such as all_reduce.
func callOf(g *event.RankGroup) string {
	if DoingOf(g) == Backward {
		return "the backward pass"
	}
	// The outermost public function of torch.distributed is the one that the program called.
	for _, frame := range slices.Backward(libraryFrames(g)) {
		name, file, _ := strings.Cut(frame, " (")
		if strings.HasPrefix(file, "distributed_c10d.py") && name[:min(1, len(name))] != "_" || strings.HasPrefix(strings.TrimPrefix(name, "P"), "MPI_") {
			return name
		}
	}
	if strings.Contains(g.Frames[0], ".so") {
		return "the communication library"
	}
	return "a collective"
}

// FromSDK reads a Python stack as the SDK sends it: innermost first, with whole paths except under site-packages.
// Other text, such as a Go program's stacks, gives no frames.
func FromSDK(stack string) (frames []string, own string) {
	for line := range strings.Lines(stack) {
		name, place, _ := strings.Cut(strings.TrimSpace(line), " (")
		if !strings.HasSuffix(place, ")") || strings.Contains(name, " ") {
			break
		}
		frame := name + " (" + path.Base(place)
		library := strings.Contains(place, "/lib/python") || strings.Contains(place, "/lib64/python") || strings.HasPrefix(place, "<frozen") ||
			strings.Contains(place, "/jobwatch/_") || !strings.HasPrefix(place, "/") && !strings.HasPrefix(place, ".") && strings.Contains(place, "/")
		if own == "" && !library {
			own = frame
		}
		if frames = append(frames, frame); len(frames) == event.MaxFrames {
			break
		}
	}
	return frames, own
}

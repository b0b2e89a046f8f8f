package stacks

import (
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Brief cuts merged groups to what fits in a message: the first, which is the odd one, the largest, and a few frames of each.
func Brief(groups []event.RankGroup) []event.RankGroup {
	const mostGroups, firstFrames, otherFrames = 4, 6, 3
	brief := slices.Clone(groups)
	if last := len(brief) - 1; last >= mostGroups {
		brief = append(brief[:mostGroups-2], brief[last], together(groups[mostGroups-2:last]))
	}
	most := firstFrames
	for i := range brief {
		brief[i].Frames, most = someFrames(&brief[i], most), otherFrames
	}
	return brief
}

// someFrames keeps the innermost frames, and the user's own.
func someFrames(g *event.RankGroup, most int) []string {
	const cut = "…"
	switch own := slices.Index(g.Frames, g.Own); {
	case len(g.Frames) <= most+1:
		return g.Frames
	case own < most:
		return slices.Concat(g.Frames[:most], []string{cut})
	}
	return slices.Concat(g.Frames[:most-1], []string{cut, g.Own})
}

// HasFrames reports whether any group has a stack, and not only what the kernel shows.
func HasFrames(groups []event.RankGroup) bool {
	return slices.ContainsFunc(groups, func(g event.RankGroup) bool { return len(g.Frames) > 0 })
}

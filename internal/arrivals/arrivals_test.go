package arrivals

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func at(rank int, c event.Collective) event.Event {
	return event.Event{Type: event.TypeCollective, Rank: rank, Collective: &c}
}

// hang is what a job says when one rank stops short of its tensor group's collective, and the other groups wait in the world's.
func hang(size, width, culprit int) (all []event.Event) {
	for rank := range size {
		world := event.Collective{Group: event.WorldGroup, GroupRank: rank, Sequence: 40, WorldSize: size}
		if rank/width != culprit/width {
			world.Sequence, world.Waiting = 41, true
		} else if rank != culprit {
			all = append(all, at(rank, event.Collective{GroupRank: rank % width, Sequence: 900, Waiting: true, Operation: "ALLREDUCE"}),
				at(rank, event.Collective{Group: "7", GroupRank: rank % width, Sequence: 900, Waiting: true}))
		}
		all = append(all, at(rank, world))
	}
	return all
}

func TestWhateverPartIsHeardInWhateverOrderNoRankThatWaitsIsBlamed(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		width := 2 << random.IntN(3)
		size := width * (2 + random.IntN(6))
		culprit := random.IntN(size)
		events := hang(size, width, culprit)
		random.Shuffle(len(events), func(i, j int) { events[i], events[j] = events[j], events[i] })
		var tally Tally
		var waiting []int
		for _, e := range events {
			if tally.Add(&e); e.Collective.Waiting {
				waiting = append(waiting, e.Rank)
			}
			if v := tally.Judge(); v.Trouble == Mismatch || slices.ContainsFunc(v.Ranks, func(rank int) bool { return slices.Contains(waiting, rank) }) {
				t.Fatalf("%+v, though %v wait", v, waiting)
			}
		}
		if v := tally.Judge(); !slices.Equal(v.Ranks, []int{culprit}) {
			t.Fatalf("rank %d of %d in groups of %d gave %+v", culprit, size, width, v)
		}
	}
}

func TestATallyThatIsFullNamesNobody(t *testing.T) {
	var tally Tally
	for _, e := range hang(maxRanks+8, 8, 5) {
		tally.Add(&e)
	}
	if v := tally.Judge(); v.Trouble != Unclear || len(tally.Ranks) > maxRanks {
		t.Errorf("got %+v of %d ranks", v, len(tally.Ranks))
	}
}

func TestDumpsMadeAfterGloosTimeoutShowTheRankThatIsBehind(t *testing.T) {
	var tally Tally
	for rank, last := range []int64{5, 4, 5} {
		tally.Add(new(at(rank, event.Collective{Group: event.WorldGroup, GroupRank: rank, Sequence: last, Operation: "all_reduce"})))
	}
	if v := tally.Judge(); !slices.Equal(v.Ranks, []int{1}) || !v.ShowsHang() {
		t.Errorf("got %+v", v)
	}
}

func BenchmarkJudge8192Ranks(b *testing.B) {
	var tally Tally
	for _, e := range hang(8192, 8, 4000) {
		tally.Add(&e)
	}
	for b.Loop() {
		tally.Judge()
	}
}

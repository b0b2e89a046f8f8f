package budget

import (
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	// eventBytes is about what a step takes in the buffer, beside its texts. A fact costs more: it is synced, and kept for days.
	eventBytes, factBytes = 64, 512
	// usualStack is the most that an SDK sends.
	usualStack = 4 << 10
)

// Admit spends what it costs to store and judge a job's reports, or refuses them all. Its error is an *Exceeded.
func (l *Ledger) Admit(tenant string, now time.Time, events []event.Event) error {
	progress, long, errors, ranks := Cost{Budget: Progress}, Cost{Budget: LongStacks}, Cost{Budget: Errors}, Cost{Budget: Ranks}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ranks.age(now)
	heard := map[rankBlock]uint64{}
	var before event.Event
	for i := range events {
		e := &events[i]
		size := len(e.Text) + len(e.Checkpoint)
		// A message holds each name once.
		if e.Device != before.Device || e.UUID != before.UUID || e.Model != before.Model || e.Class != before.Class || e.Stage.Loss != before.Stage.Loss {
			size, before = size+len(e.Device)+len(e.UUID)+len(e.Model)+len(e.Class)+len(e.Stage.Loss), *e
		}
		for _, m := range e.Metrics {
			size += len(m.Name) + 8
		}
		if c := e.Collective; c != nil {
			size += c.Bytes()
		}
		if e.Type == event.TypeError || e.Type == event.TypeCollective || e.Phase == event.PhaseDone {
			errors.Amount += factBytes + size
		} else {
			progress.Amount, long.Amount = progress.Amount+eventBytes+size, long.Amount+max(0, len(e.Text)-usualStack)
		}
		// A job's first rank is free, since the scheduler limits jobs.
		if block, bit := blockOf(e); e.Rank != 0 && heard[block]&bit == 0 {
			if heard[block] |= bit; !l.ranks.has(block, bit) {
				ranks.Amount++
			}
		}
	}
	err := l.spend(tenant, now, []Cost{long, errors, ranks, progress})
	if err == nil {
		l.ranks.add(heard)
	}
	return err
}

// Notices tell the engine, now and then for each of the events' runs, that it is not hearing all that the run says.
func (l *Ledger) Notices(now time.Time, events []event.Event, why error) (notices []event.Event) {
	once := Cost{Budget{Of: "notices", Size: 1, Per: event.RefusalLasts / 3}, 1}
	for i := range events {
		e := &events[i]
		if e.Job != "" && (i == 0 || e.Job != events[i-1].Job) && l.Spend(e.Cluster+"\x00"+e.Job, now, once) == nil {
			notices = append(notices, event.Refusal(e, now, why))
		}
	}
	return notices
}

// rankBlock is 64 ranks of a run, which have a bit each.
type rankBlock struct {
	cluster, job    string
	attempt, number int
}

func blockOf(e *event.Event) (rankBlock, uint64) {
	return rankBlock{e.Cluster, e.Job, e.Attempt, e.Rank / 64}, 1 << (e.Rank % 64)
}

// knownRanks are those heard in this period of the budget, and in the one before.
type knownRanks struct {
	current, earlier map[rankBlock]uint64
	began            time.Time
}

func (k *knownRanks) age(now time.Time) {
	if k.current == nil || now.Sub(k.began) > Ranks.Per {
		*k = knownRanks{map[rankBlock]uint64{}, k.current, now}
	}
}

func (k *knownRanks) has(block rankBlock, bit uint64) bool {
	return (k.current[block]|k.earlier[block])&bit != 0
}

func (k *knownRanks) add(heard map[rankBlock]uint64) {
	for block, bits := range heard {
		k.current[block] |= bits
	}
}

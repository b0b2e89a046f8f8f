package follow

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/budget"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// counting notes how much is read.
type counting struct {
	readers
	largest, total int
}

func (c *counting) read(job Job, q request, now time.Time) (answer, error) {
	a, err := c.readers.read(job, q, now)
	for _, chunk := range a.Chunks {
		c.largest, c.total = max(c.largest, len(chunk.Data)), c.total+len(chunk.Data)
	}
	return a, err
}

func TestAFastLogIsReadInPiecesAndKeepsItsError(t *testing.T) {
	b := newBench(t)
	reads := &counting{readers: b.readers}
	b.readers = reads
	b.job("7", 0, event.StateRunning, b.now, "out")
	b.write("out", 0, steps(1, 60_000)+crash+steps(60_001, 120_000))
	got := strings.Fields(b.poll())
	if len(got) != maxSteps+3 || !slices.Contains(got, "exception") || got[len(got)-3] != "120000" || reads.largest != roundBytes {
		t.Errorf("%d events that end in %v, from reads of up to %d bytes", len(got), got[len(got)-3:], reads.largest)
	}
	if room := cap(b.runs[jobKey{id: "7"}].tail.events); room > 0 {
		t.Errorf("room for %d events is kept", room)
	}
}

func TestOverBudgetOnlyTheEndOfALogIsRead(t *testing.T) {
	b := newBench(t)
	reads := &counting{readers: b.readers}
	b.readers = reads
	b.job("7", 0, event.StateRunning, b.now, "out")
	b.write("out", 0, steps(1, 1))
	b.want("1 beat ok")
	// The user's other jobs have used it all, up to the time of the next poll.
	b.must(reads.budgets().Spend(Job{UID: new(os.Geteuid())}.tenant(), b.now.Add(time.Second), budget.Cost{Budget: budget.Logs, Amount: budget.Logs.Size}))
	b.write("out", os.O_APPEND, strings.Repeat("some prose\n", 1<<18)+steps(9, 9))
	b.want("refused 9 beat")
	if reads.total > 100+firstBytes+leanBytes {
		t.Errorf("%d bytes were read", reads.total)
	}
	b.write("out", os.O_APPEND, steps(10, 10))
	b.want("10 beat")
}

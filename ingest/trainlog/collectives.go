package trainlog

import (
	"bytes"
	"regexp"
	"strconv"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// collectivePhrases pick the lines in which PyTorch says how far a rank has come, how many ranks there are, or where it left a dump.
var collectivePhrases = []string{
	"WorkNCCL(", "ast enqueued", "monitoredBarrier", "but didn't join", "gloo/transport",
	"orld_size", "orld size", "ORLD_SIZE", " nranks ", "MEMBER: ", "dumping nccl trace to ", "debug info to ",
}

var (
	timedOutWork = newPattern(`\[(?:PG [^\]]*)?Rank (\d+)\] [^\[]*WorkNCCL\(SeqNum=(\d+), OpType=(\w{1,40})(?:, NumelIn=(\d{1,19}))?.*tim(?:ing|ed) out`)
	// The group is "PG 1" in 2.3, "PG 0 (default_pg)" in 2.4, and "PG ID 5 PG GUID 107(TENSOR)" since. Only a GUID is the same on every rank.
	workCounts = newPattern(`\[(?:PG (?:ID \d+ PG GUID )?(\w{1,64}) ?(?:\([^\]]*\))? )?Rank (\d+)\][^\[]*?(?:(?:work|sequence id): (\d+)\b[^\[]*?)?` +
		`[Ll]ast enqueued (?:NCCL )?work: (-?\d+), last completed (?:NCCL )?work: (-?\d+)`)
	// namedAbsent is gloo's monitored barrier, or the report that TORCH_NCCL_DESYNC_DEBUG asks for.
	namedAbsent = newPattern(`Ranks? ([\d, ]+) failed to pass monitoredBarrier|\[([\d, ]+)\] finished collective #\d+, but didn't join`)
	// glooWait is a rank's own timeout, or its loss of a rank that timed out a moment sooner.
	glooWait  = newPattern(`gloo/transport.*(Timed out waiting|Connection (closed|reset) by peer)|successfully reached monitoredBarrier`)
	worldSize = newPattern(`(?i)(?:\b(?:dist_|global_)?world[_ ]size\W{1,60}| nranks |MEMBER: \d+/)(\d{1,6})\b`)
	dumpPath  = newPattern(`(?:dumping nccl trace|Finished writing (?:NCCLPG|Flight Recorder) debug info) to (/\S{1,1000}\d)\s*$`)
	// gluedRank is PyTorch's prefix in the middle of a line that another rank had left open.
	gluedRank = regexp.MustCompile(`\[rank(\d+)\]:\[[EF]`)
	numbers   = regexp.MustCompile(`\d+`)
)

// maxDumps bounds the paths that wait for Dumps.
const maxDumps = 1 << 14

// ranks is what the log has shown of the job's ranks as a whole.
type ranks struct {
	// stated is the most that the job has said it has, and seen one more than the highest that PyTorch has put before a line.
	stated, seen int
	// signed says that the watchdog puts the rank before its lines, as it does from 2.2.
	signed bool
	dumps  []string
	// last is the last position that was told.
	last *event.Event
}

// Dumps returns the paths of the flight recorder's dumps that the log has named since the last call.
func (l *Log) Dumps() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	paths := l.ranks.dumps
	l.ranks.dumps = nil
	return paths
}

var anyCollectivePhrase = anyOf(collectivePhrases...)

// takeCollective reads what a line says of a rank's place in the collectives.
func (l *Log) takeCollective(ln line) {
	phrase, start := anyCollectivePhrase.first(ln.text)
	if phrase == nil {
		return
	}
	const around = 500
	text := ln.text[max(0, start-around):min(len(ln.text), start+2*around)]
	rank := noRank
	if glued := gluedRank.FindAllSubmatch(text[:min(start, around)], -1); glued != nil {
		rank = rankOf(glued[len(glued)-1][1])
	} else if ln.global {
		rank = ln.rank
	}
	if c, found := watchdogPosition(text); found {
		// Without PyTorch's prefix there is only the rank within the group. Where there is one, such a line repeats another.
		if l.ranks.signed = l.ranks.signed || rank != noRank; !l.ranks.signed {
			rank = c.GroupRank
		}
		l.sendPosition(rank, c)
	} else if m := namedAbsent.compiled().FindSubmatch(text); m != nil {
		c := event.Collective{Waiting: true}
		for _, number := range numbers.FindAll(append(m[1][:len(m[1]):len(m[1])], m[2]...), event.MaxAbsent) {
			c.Absent = append(c.Absent, rankOf(number))
		}
		// A barrier is monitored by its group's first rank. A report follows the line of the rank that wrote it.
		if m[1] != nil {
			l.sendPosition(max(rank, 0), c)
		} else if last := l.ranks.last; last != nil {
			c.GroupRank = last.Collective.GroupRank
			l.sendPosition(last.Rank, c)
		}
	} else if glooWait.compiled().Match(text) {
		l.sendPosition(rank, event.Collective{GroupRank: rank, Waiting: true})
	} else if m := dumpPath.compiled().FindSubmatch(ln.text); m != nil && len(l.ranks.dumps) < maxDumps {
		l.ranks.dumps = append(l.ranks.dumps, string(m[1]))
	} else if m := worldSize.compiled().FindSubmatch(text); m != nil {
		l.ranks.stated = max(l.ranks.stated, rankOf(m[1]))
	}
}

// watchdogPosition reads NCCL's timeout, or the counts that follow it. Every rank prints those of the world when one asks for dumps.
func watchdogPosition(text []byte) (c event.Collective, found bool) {
	if m := timedOutWork.compiled().FindSubmatch(text); m != nil {
		return event.Collective{GroupRank: rankOf(m[1]), Sequence: countOf(m[2]), Waiting: true, Operation: string(m[3]), Shape: string(m[4])}, true
	}
	m := workCounts.compiled().FindSubmatch(text)
	if m == nil || bytes.Contains(text, []byte("periodically")) {
		return c, false
	}
	c = event.Collective{Group: string(m[1]), GroupRank: rankOf(m[2]), Sequence: countOf(m[4])}
	if failed, completed := countOf(m[3]), countOf(m[5]); failed > 0 {
		c.Sequence, c.Waiting = failed, true
	} else if completed < c.Sequence {
		c.Sequence, c.Waiting = completed+1, true
	}
	return c, true
}

// countOf reads a collective's number. PyTorch writes -1 before the first.
func countOf(digits []byte) int64 {
	n, _ := strconv.ParseInt(string(digits), 10, 62)
	return max(n, 0)
}

func rankOf(digits []byte) int { return int(min(countOf(digits), event.MaxRank)) }

func (l *Log) sendPosition(rank int, c event.Collective) {
	if rank == noRank {
		return
	}
	l.series.release() // The step before it goes first.
	c.WorldSize, c.RanksSeen = l.ranks.stated, min(l.ranks.seen, event.MaxRank)
	l.ranks.last = &event.Event{Type: event.TypeCollective, Rank: rank, Collective: &c}
	l.send(*l.ranks.last)
}

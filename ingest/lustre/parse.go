package lustre

import (
	"cmp"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
)

var (
	// parameter matches the NAME= that starts a value in lctl's output. wanted matches the names, or file paths, that are read.
	parameter = regexp.MustCompile(`^[a-z][\w.@:-]*=`)
	wanted    = regexp.MustCompile(`(?:^|/)(llite|mdc|mdt|obdfilter)[./]([\w-]+)[./](stats|md_stats|job_stats)(?:=|$)`)
	statLine  = regexp.MustCompile(`^(\w+)\s+(\d+) samples\s+\[([^\]]*)\](?:\s+\d+\s+\d+\s+(\d+)(?:\s+-?\d+)?)?$`)
	jobLine   = regexp.MustCompile(`^(\w+):\s*\{\s*samples:\s*(\d+),\s*unit:\s*(\w+)(?:.*?\bsum:\s*(\d+))?.*\}$`)
	// numberedJob is a job id with more after it, as jobid_name=%j:%u:%H gives.
	numberedJob = regexp.MustCompile(`^(\d+):`)
)

// sameSample is how far apart the blocks of one reading may be.
const sameSample = 500 * time.Millisecond

// parser sums blocks into samples. A file may hold many samples, one after another.
type parser struct {
	sink ingest.Sink
	// live leaves the time to the caller.
	live bool

	block   block
	ignored bool
	totals  map[[2]string]*total
	// seen holds the parameters of this sample, and began the time of its first block.
	seen  map[string]bool
	began time.Time
}

func newParser(sink ingest.Sink, live bool) *parser {
	return &parser{sink: sink, live: live, totals: map[[2]string]*total{}, seen: map[string]bool{}}
}

func (p *parser) read(r io.Reader, file ingest.File) error {
	p.enter(file.Name)
	p.ignored = false
	defer p.endBlock()
	return ingest.Lines(r, file, p.sink, func(number int, raw []byte) {
		line := strings.TrimSpace(string(raw))
		if name := parameter.FindString(line); name != "" {
			p.enter(name)
			line = line[len(name):]
		}
		if p.ignored {
			return
		}
		wellFormed := p.line(line)
		if !wellFormed {
			p.sink.Problem(file.Errorf(number, "%.60q is not a line of Lustre's statistics", line))
		}
	})
}

// enter starts the statistics that a parameter or a path names.
func (p *parser) enter(name string) {
	p.endBlock()
	p.block = block{}
	match := wanted.FindStringSubmatch(name)
	// A client's md_stats repeat the counts in its stats.
	p.ignored = match == nil || match[1] == "mdc" && match[3] == "md_stats"
	if p.ignored {
		return
	}
	p.once(match[0])
	p.block = block{layer: match[1], instance: match[2]}
}

// line reports false for a counter that is malformed. Other text, such as a prompt, is passed over.
func (p *parser) line(line string) bool {
	if id, ok := strings.CutPrefix(line, "- job_id:"); ok {
		p.endBlock()
		p.block.job = cmp.Or(strings.Trim(id, " \t\""), "unknown")
		if match := numberedJob.FindStringSubmatch(p.block.job); match != nil {
			p.block.job = match[1]
		}
		p.once(p.block.instance + " " + strings.TrimSpace(id))
		return true
	}
	if stamp, ok := strings.CutPrefix(line, "snapshot_time"); ok {
		p.stamp(stamp)
		return true
	}
	match := statLine.FindStringSubmatch(line)
	if match == nil {
		match = jobLine.FindStringSubmatch(line)
	}
	if match == nil {
		return !strings.Contains(line, "samples")
	}
	samples, err := strconv.ParseFloat(match[2], 64)
	sum, sumErr := strconv.ParseFloat(match[4], 64)
	if p.block.counters == nil {
		p.block.counters = map[string]counter{}
	}
	p.block.counters[match[1]] = counter{samples: samples, sum: sum, unit: match[3], summed: sumErr == nil}
	return err == nil
}

// once starts a new sample when a parameter, or a job on one target, comes up a second time.
func (p *parser) once(key string) {
	if p.seen[key] {
		p.flush()
	}
	p.seen[key] = true
}

func (p *parser) stamp(text string) {
	text, _, _ = strings.Cut(strings.TrimLeft(text, ": \t"), " ")
	var at time.Time
	// Some releases give seconds since boot, which are left out.
	if since, err := time.ParseDuration(text + "s"); err == nil && since > 1e9*time.Second && since < 7e9*time.Second && !p.live {
		at = time.Unix(0, int64(since)).UTC()
	}
	if p.block.job == "" {
		// In a file without parameter names, only a new snapshot_time separates one block from the next.
		again := len(p.block.counters) > 0
		p.endBlock()
		if again && (at.IsZero() || at.Sub(p.began).Abs() > sameSample) {
			p.flush()
		}
		p.began = cmp.Or(p.began, at)
	}
	p.block.time = at
}

func (p *parser) endBlock() {
	if b := &p.block; len(b.counters) > 0 {
		key := [2]string{b.device(), b.job}
		if p.totals[key] == nil {
			p.totals[key] = &total{device: key[0], job: key[1]}
		}
		p.totals[key].add(b)
	}
	p.block = block{layer: p.block.layer, instance: p.block.instance}
}

// flush emits the sample.
func (p *parser) flush() {
	totals := slices.SortedFunc(maps.Values(p.totals), func(a, b *total) int {
		return cmp.Or(a.time.Compare(b.time), cmp.Compare(a.device, b.device), cmp.Compare(a.job, b.job))
	})
	for _, t := range totals {
		readings.EmitPossible(t.event(), p.sink)
	}
	p.totals, p.seen, p.began = map[[2]string]*total{}, map[string]bool{}, time.Time{}
}

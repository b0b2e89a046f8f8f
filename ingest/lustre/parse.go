// Package lustre reads the statistics of Lustre's clients, and the job_stats of its servers.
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
	"github.com/jobwatch-hpc/jobwatch/internal/event"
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

// counter is one line of statistics. sum is in the unit, and is absent where Lustre only counts.
type counter struct {
	samples, sum float64
	unit         string
	summed       bool
}

func (c counter) timed() bool { return c.summed && strings.HasPrefix(c.unit, "usec") }

// block is one stats file, or one job's record in job_stats.
type block struct {
	// layer is llite, mdc, mdt, obdfilter or the like, and instance the folder below it. A bare file has neither.
	layer, instance string
	job             string
	time            time.Time
	counters        map[string]counter
}

// metadataOps leaves out permission checks, which are answered from the cache, and locks, which wait by design.
var metadataOps = strings.Fields(`open close getattr setattr truncate readdir create link unlink symlink mkdir rmdir
	mknod rename statfs getxattr setxattr listxattr removexattr intent_lock read_page`)

// instanceName is scratch-ffff88105db50000 or scratch-MDT0000-mdc-ffff88105db50000.
var instanceName = regexp.MustCompile(`^(.+?)-((MDT|OST)[0-9a-f]{4}(-.*)?|[0-9a-f]{8,16})$`)

// device is the file system's name. A server's totals cover only one target of it, and are named after that target.
func (b *block) device() string {
	match := instanceName.FindStringSubmatch(b.instance)
	switch {
	case b.instance == "":
		return "lustre"
	case match == nil, b.job == "" && (b.layer == "mdt" || b.layer == "obdfilter"):
		return b.instance
	}
	return match[1]
}

func (b *block) has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { _, ok := b.counters[name]; return ok })
}

// fromObjectStore reports whether these are an OST's statistics, in which getattr and create are not metadata operations.
func (b *block) fromObjectStore() bool {
	return b.layer == "obdfilter" || b.has("punch", "destroy", "ost_read", "ost_write", "ost_connect", "ost_statfs") && !b.has("open")
}

// total sums the blocks of one file system, or of one job on it.
type total struct {
	device, job string
	time        time.Time
	values      event.Values
	// requests are the calls to the metadata servers.
	requests counter
}

func (t *total) add(b *block) {
	if b.time.After(t.time) {
		t.time = b.time
	}
	if wait := b.counters["req_waittime"]; wait.timed() && !b.fromObjectStore() {
		// A server's request queue also has req_waittime. Its req_qdepth tells it from a client's.
		if !b.has("req_qdepth") {
			t.requests.samples += wait.samples
			t.requests.sum += wait.sum
		}
		return
	}
	t.addTransfers(b, "read", event.FSReadBytes, event.FSReadOps, event.FSReadSeconds)
	t.addTransfers(b, "write", event.FSWriteBytes, event.FSWriteOps, event.FSWriteSeconds)
	if b.fromObjectStore() {
		return
	}
	for _, op := range metadataOps {
		if c, ok := b.counters[op]; ok {
			t.values.Add(event.FSMetadataOps, c.samples)
			if c.timed() {
				t.values.Add(event.FSMetadataSeconds, c.sum)
			}
		}
	}
}

func (t *total) addTransfers(b *block, op string, bytes, ops, seconds event.Signal) {
	size, calls := b.counters[op+"_bytes"], b.counters[op]
	if calls.unit == "bytes" {
		size = calls
	}
	if size.summed {
		t.values.Add(bytes, size.sum)
	}
	if calls.timed() {
		t.values.Add(ops, calls.samples)
		t.values.Add(seconds, calls.sum)
	} else if size.summed {
		t.values.Add(ops, size.samples)
	}
}

// event uses the latency that programs saw. Lustre before 2.14 has none, and the latency of metadata requests stands in.
func (t *total) event() event.Event {
	if _, timed := t.values.Get(event.FSMetadataSeconds); !timed && t.requests.samples > 0 {
		t.values.Set(event.FSMetadataOps, t.requests.samples)
		t.values.Set(event.FSMetadataSeconds, t.requests.sum)
	}
	readings.ToSeconds(t.values, 1e6)
	return event.Event{Time: t.time, Source: name, Device: t.device, Job: t.job, Values: t.values}
}

// Package lustre reads the statistics of Lustre's clients, and the job_stats of its servers.
package lustre

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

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

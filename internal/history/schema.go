package history

import (
	"encoding/json"
	"fmt"
	"hash/fnv"
	"math"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/influxdata/influxdb-client-go/v2/api/write"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// The measurements. Each family of signals has one too. The prefix carries the schema's version.
const (
	prefix      = "jobwatch_v1_"
	allocations = prefix + "allocations"
	oneOffs     = prefix + "events"
	incidents   = prefix + "incidents"
	checks      = prefix + "checks"
)

// The resolutions of a point of signals.
const (
	Rollups = "1m"
	Raw     = "raw"
)

const (
	// nonFinite ends the name of the flag that stands for a value which InfluxDB cannot hold.
	nonFinite = "_nonfinite"
	// maxTextBytes is under the 64 KiB that a string field can have.
	maxTextBytes = 60 << 10
)

// escape percent-encodes what line protocol and InfluxQL cannot carry in every version.
func escape(text string) string {
	unsafe := func(r rune) bool {
		return r == '\\' || r == '%' || r == '\'' || r == unicode.ReplacementChar || unicode.IsControl(r)
	}
	if !strings.ContainsFunc(text, unsafe) {
		return text
	}
	var out strings.Builder
	for _, r := range text {
		if !unsafe(r) {
			out.WriteRune(r)
			continue
		}
		for _, b := range []byte(string(r)) {
			fmt.Fprintf(&out, "%%%02X", b)
		}
	}
	return out.String()
}

func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

func textLiteral(text string) string { return "'" + escape(text) + "'" }

func timeLiteral(t time.Time) string { return "'" + t.UTC().Format(time.RFC3339Nano) + "'" }

func hash(parts ...any) uint32 {
	h := fnv.New32a()
	fmt.Fprintln(h, parts...)
	return h.Sum32()
}

// uniqueTime puts n in the digits below the millisecond, so that points of one series and millisecond do not replace each other.
// A tag would do the same, at the cost of a series for each rank, job or incident.
func uniqueTime(t time.Time, n uint32) time.Time {
	return t.Truncate(time.Millisecond).Add(time.Duration(n) % time.Millisecond)
}

// builder builds a point without its empty tags and fields, which line protocol cannot express.
type builder struct{ Point }

func newPoint(measurement, cluster string, at time.Time) builder {
	b := builder{write.NewPointWithMeasurement(measurement).SetTime(at)}
	return b.tag("cluster", cluster)
}

func (b builder) tag(key, value string) builder {
	if value != "" {
		b.AddTag(key, escape(value))
	}
	return b
}

func (b builder) text(key, value string) builder {
	value = escape(value)
	if value != "" && len(value) <= maxTextBytes {
		b.AddField(key, value)
	}
	return b
}

func (b builder) number(key string, value float64) builder {
	if math.IsNaN(value) || math.IsInf(value, 0) {
		key, value = key+nonFinite, 1
	}
	b.AddField(key, value)
	return b
}

// long spreads a text of any length over the fields key, key_1, key_2 and so on.
func (b builder) long(key, value string) builder {
	const partBytes = maxTextBytes / 3
	parts := 0
	for ; value != ""; parts++ {
		end := min(len(value), partBytes)
		for end < len(value) && value[end]&0xc0 == 0x80 {
			end++
		}
		b.text(partName(key, parts), value[:end])
		value = value[end:]
	}
	return b.number(key+"_parts", float64(parts))
}

func partName(key string, n int) string {
	if n == 0 {
		return key
	}
	return key + "_" + strconv.Itoa(n)
}

func (r *row) long(key string) []byte {
	var whole []byte
	for n := range min(int(r.number(key+"_parts")), len(r.columns)) {
		whole = append(whole, r.text(partName(key, n))...)
	}
	return whole
}

func allocationPoint(cluster string, run *jobs.Run, at time.Time) Point {
	// The paths of the job's logs are not kept in the history.
	kept := *run
	kept.Stdout, kept.Stderr = "", ""
	content, _ := json.Marshal(kept) // A run is plain data.
	return newPoint(allocations, cluster, uniqueTime(at, hash(run.Key, run.State))).tag("account", run.Account).
		text("job_id", run.Job).number("attempt", float64(run.Attempt)).text("owner", run.User).text("job_name", run.Name).
		text("state", string(run.State)).text("nodes", strings.Join(run.NodeNames(), ",")).number("gpus", float64(run.TotalGPUs())).
		long("run", string(content)).Point
}

func oneOffPoint(cluster string, e *event.Event) (Point, error) {
	plain := *e
	plain.Cluster, plain.Sent, plain.Arrived = "", time.Time{}, time.Time{}
	line, err := plain.MarshalLine()
	return newPoint(oneOffs, cluster, uniqueTime(e.Time, hash(string(line)))).tag("type", string(e.Type)).tag("node", e.Node).
		text("job_id", e.Job).text("class", string(e.Class)).long("line", string(line)).Point, err
}

// Incident is what the history keeps of one.
type Incident struct {
	ID       string    `json:"ID"`
	State    string    `json:"State"`
	Severity string    `json:"Severity"`
	Kind     string    `json:"Kind"`
	Node     string    `json:"Node"`
	Title    string    `json:"Title"`
	Opened   time.Time `json:"Opened"`
	// Began is the first onset, and Resolved is zero while it is open.
	Began    time.Time `json:"Began"`
	Resolved time.Time `json:"Resolved"`
	Jobs     []string  `json:"Jobs"`
	Accounts []string  `json:"Accounts"`
	// Nodes are those that its findings name.
	Nodes        []string `json:"Nodes"`
	GPUHoursLost float64  `json:"GPUHoursLost"`
	FalseAlarm   bool     `json:"FalseAlarm"`
}

// Point is the incident's row. It has no tag that can change, so a later one replaces it.
func (i Incident) Point(cluster string) Point {
	content, _ := json.Marshal(i) // An incident is plain data.
	b := newPoint(incidents, cluster, uniqueTime(i.Opened, hash(i.ID))).number("gpu_hours_lost", i.GPUHoursLost).long("incident", string(content))
	b.AddField("false_alarm", i.FalseAlarm)
	for _, field := range [][2]string{
		{"id", i.ID}, {"state", i.State}, {"severity", i.Severity}, {"kind", i.Kind}, {"cause_node", i.Node}, {"title", i.Title},
		{"jobs", strings.Join(i.Jobs, ",")}, {"accounts", strings.Join(i.Accounts, ",")},
	} {
		// An empty field is written too, or an older value would stay.
		b.AddField(field[0], escape(fmt.Sprintf("%.4000s", field[1])))
	}
	return b.Point
}

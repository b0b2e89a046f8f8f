package slurm

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
)

// maxValueBytes bounds one job, which lists every core of every node. The list itself is streamed.
const maxValueBytes = 64 << 20

var (
	jobsKey   = regexp.MustCompile(`"jobs"\s*:\s*\[`)
	jsonStart = regexp.MustCompile(`(?m)^\s*\{\s*"(meta|jobs|nodes|sinfo|errors|warnings|last_update|last_backfill)"\s*:\s*[\[{]`)
	slurmWord = regexp.MustCompile(`"(job_id|association_id|accrue_time|allocation_nodes|[sS]lurm)"\s*:|"jobs"\s*:\s*\[\s*\]`)
)

func isJobsJSON(head []byte) bool {
	return jsonStart.Match(head) && jobsKey.Match(head) && slurmWord.Match(head)
}

// jsonReader streams one document, or several in a row.
type jsonReader struct {
	*json.Decoder
	input *countingReader
	file  ingest.File
	nodes nodeResolver

	listing scheduler.Listing
	listed  bool
	scripts scriptFinder
	// earlier are the jobs of the last list, and decoded those of this one. Both are nil for a file.
	earlier, decoded decodedJobs
}

// readJSON returns the jobs that it could read, and an error if there may be more.
func readJSON(r io.Reader, file ingest.File, gpuPrefix string) (scheduler.Listing, error) {
	return (&jsonReader{file: file, nodes: nodeResolver{gpuPrefix: gpuPrefix}}).read(r)
}

// listReader is readJSON for one list after another. It is safe for concurrent use.
type listReader struct {
	file      ingest.File
	gpuPrefix string
	last      atomic.Pointer[decodedJobs]
}

func (l *listReader) read(r io.Reader) (scheduler.Listing, error) {
	d := jsonReader{file: l.file, nodes: nodeResolver{gpuPrefix: l.gpuPrefix}, earlier: *cmp.Or(l.last.Load(), new(decodedJobs))}
	decoded := make(decodedJobs, len(d.earlier))
	d.decoded, d.listing.Jobs = decoded, make([]scheduler.Job, 0, len(d.earlier)+len(d.earlier)/16)
	listing, err := d.read(r)
	if err == nil {
		l.last.Store(&decoded)
	}
	return listing, err
}

func (d *jsonReader) read(r io.Reader) (scheduler.Listing, error) {
	input, file := &countingReader{reader: bufio.NewReader(r), line: 1}, d.file
	d.Decoder, d.input = json.NewDecoder(input), input
	input.skipToObject()
	var err error
	for err == nil && d.More() {
		var token json.Token
		token, err = d.Token()
		if token != json.Delim('{') && d.listed {
			err = nil // A prompt after the document is harmless.
			break
		}
		err = cmp.Or(err, d.document())
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the JSON is cut short")
	}
	if err = cmp.Or(input.err, err); err != nil {
		return d.listing, file.Errorf(d.line(), "%w", err)
	}
	if !d.listed {
		return d.listing, file.Errorf(0, "there is no list of jobs")
	}
	return d.listing, nil
}

func (d *jsonReader) document() error {
	var reported []struct{ Error, Description string }
	for d.More() {
		key, err := d.Token()
		if err != nil {
			return err
		}
		switch key {
		case "jobs":
			err = d.jobs()
		case "errors":
			err = d.Decode(&reported)
		case "meta":
			var meta struct{ Slurm struct{ Release any } }
			err = d.Decode(&meta)
			d.listing.Release, _ = meta.Slurm.Release.(string)
		case "last_update":
			var at number
			err = d.Decode(&at)
			d.listing.Time = at.time()
		default:
			err = d.Decode(new(json.RawMessage))
		}
		if err != nil {
			return err
		}
	}
	if len(reported) > 0 {
		return fmt.Errorf("the controller reports an error: %.200s (%.200s)", reported[0].Error, reported[0].Description)
	}
	_, err := d.Token()
	return err
}

func (d *jsonReader) jobs() error {
	if token, err := d.Token(); err != nil || token != json.Delim('[') {
		return cmp.Or(err, errors.New(`"jobs" is not a list`))
	}
	defer func() { d.scripts.markInteractive(d.listing.Jobs) }()
	ahead, _ := io.ReadAll(d.Buffered())
	rest, err := d.skimJobs(ahead)
	// The document goes on in a new decoder, which is led to where the old one would stand.
	const lead = `{"":[]`
	d.input.unread(append([]byte(lead), rest...))
	d.Decoder = json.NewDecoder(d.input)
	for range 4 {
		_, _ = d.Token() // The lead is well formed.
	}
	d.listed = d.listed || err == nil
	return err
}

// skimJobs reads up to the end of the list, of which it is given the start. It returns what it read beyond that, or beyond an error.
func (d *jsonReader) skimJobs(data []byte) (rest []byte, err error) {
	var buffer, fields []byte
	// After a job a comma or the end is due, and after a comma a job.
	for afterJob, afterComma := false, false; ; {
		length := 0
		switch data = bytes.TrimLeft(data, " \t\r\n"); {
		case len(data) == 0:
		case data[0] == ']' && !afterComma:
			return data[1:], nil
		case data[0] == ',' && afterJob:
			length, afterJob, afterComma = 1, false, true
		case afterJob:
			return data, fmt.Errorf("invalid character %q after a job", data[0])
		default:
			if fields, length = skim(fields[:0], data); length > 0 {
				if err := d.add(data[:length], fields, data); err != nil {
					return data, err
				}
				d.input.unchecked, afterJob, afterComma = 0, true, false
			}
		}
		if data = data[length:]; length > 0 {
			continue
		}
		if len(data) >= len(buffer)/2 || len(buffer) < 256<<10 {
			buffer = make([]byte, max(4*len(data), 4<<10, min(2*len(buffer), 256<<10)))
		}
		kept := copy(buffer, data)
		n, err := io.ReadFull(d.input, buffer[kept:])
		if data = buffer[:kept+n]; n == 0 {
			return data, err
		}
	}
}

// add lists a job, given its text, its wanted fields, and all that has been read from its start on.
func (d *jsonReader) add(raw, fields, read []byte) error {
	key := maphash.Bytes(jobSeed, fields)
	if job := d.earlier[key]; job != nil {
		d.decoded[key], d.listing.Jobs = job, append(d.listing.Jobs, *job)
		return nil
	}
	if !json.Valid(raw) {
		return json.Unmarshal(raw, new(any))
	}
	job, err := d.job(fields)
	if err != nil {
		job.Err = d.file.Errorf(d.input.line-bytes.Count(read, []byte("\n")), "%w", err)
	} else if d.decoded != nil && !d.listing.History {
		d.decoded[key] = new(job)
	}
	d.listing.Jobs = append(d.listing.Jobs, job)
	return nil
}

func (d *jsonReader) job(raw []byte) (scheduler.Job, error) {
	var decoded jsonJob
	if err := json.Unmarshal(raw, &decoded); err != nil {
		var named struct {
			ID number `json:"job_id"`
		}
		_ = json.Unmarshal(raw, &named)
		return scheduler.Job{ID: named.ID.String()}, fmt.Errorf("job %s: %w", cmp.Or(named.ID.String(), "without an id"), wrongType(err))
	}
	r := decoded.record()
	d.listing.History = d.listing.History || r.accounting
	if r.accounting {
		d.scripts.addJob(len(d.listing.Jobs), r.ID, &r, decoded.SubmitLine)
		for _, step := range decoded.Steps {
			d.scripts.addStep(r.ID, step.Step.Name)
		}
	}
	return r.job(&d.nodes)
}

func wrongType(err error) error {
	if typed, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		field := strings.ToLower(typed.Field[strings.LastIndex(typed.Field, ".")+1:])
		return fmt.Errorf("%s cannot be a JSON %s", cmp.Or(field, "it"), typed.Value)
	}
	return err
}

// line is where the decoder stands.
func (d *jsonReader) line() int {
	ahead, _ := io.ReadAll(d.Buffered())
	return d.input.line - bytes.Count(ahead, []byte("\n"))
}

// countingReader counts the lines read, and fails once more than maxValueBytes are read for one job.
type countingReader struct {
	reader    *bufio.Reader
	line      int
	unchecked int
	err       error
	// again is read before the reader.
	again []byte
}

// skipToObject drops what comes before the first line that opens an object, such as a prompt or a warning.
func (m *countingReader) skipToObject() {
	for indent, skipped := true, 0; skipped < ingest.HeadBytes; skipped++ {
		next, err := m.reader.Peek(1)
		if err != nil || indent && next[0] == '{' {
			return
		}
		indent = next[0] == '\n' || indent && slices.Contains([]byte(" \t\r"), next[0])
		_, _ = m.Read(make([]byte, 1))
	}
}

// unread has some bytes read next.
func (m *countingReader) unread(data []byte) {
	m.again, m.line = append(data, m.again...), m.line-bytes.Count(data, []byte("\n"))
}

func (m *countingReader) Read(p []byte) (int, error) {
	if m.unchecked > maxValueBytes {
		m.err = fmt.Errorf("one entry is over the limit of %d MiB", maxValueBytes>>20)
		return 0, m.err
	}
	// Short reads keep the decoder's look-ahead, which line must scan, small.
	var err error
	n := copy(p[:min(len(p), 64<<10)], m.again)
	if m.again = m.again[n:]; n == 0 {
		n, err = m.reader.Read(p[:min(len(p), 64<<10)])
	}
	m.line, m.unchecked = m.line+bytes.Count(p[:n], []byte("\n")), m.unchecked+n
	if err != nil && !errors.Is(err, io.EOF) {
		m.err = err
	}
	return n, err
}

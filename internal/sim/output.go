package sim

import (
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Log reads one job's output as it grows. The product's is trainlog.Log.
type Log interface {
	Stream() io.WriteCloser
	Flush()
	Failed()
}

const (
	// readEvery is how often a log is looked at, in seconds.
	readEvery = 2
	// bufferBytes is how much standard output Python holds back when it goes to a file.
	bufferBytes = 8192
	// epochRecords is the length of an epoch, as it is printed.
	epochRecords = 100
)

// output is a job's log: one file for standard output and standard error, as Slurm keeps by default.
type output struct {
	log    Log
	stream io.Writer
	// held is in the job's buffer, and unread in the file.
	held, unread []byte
	logBytes     float64
	readAt       time.Time
}

func (c *Cluster) follow(j *job) {
	j.log = c.config.Follow(func(e event.Event) {
		e.Time, e.Job, e.Attempt = j.readAt, j.id, j.attempt
		c.events = append(c.events, e)
	})
	j.stream = j.log.Stream()
}

// read hands the reader what the job has written by a time, at the first look after it.
func (c *Cluster) read(j *job, at float64) {
	if j.log == nil {
		return
	}
	j.readAt = c.at(min(c.now, readEvery*math.Ceil(at/readEvery)))
	if len(j.unread) > 0 {
		_, _ = j.stream.Write(j.unread) // it never fails
		j.logBytes, j.unread = j.logBytes+float64(len(j.unread)), j.unread[:0]
	}
	j.log.Flush()
}

// readLast follows the scheduler's word that the job has ended.
func (c *Cluster) readLast(j *job) {
	if j.log == nil {
		return
	}
	j.stderr("\n")
	c.read(j, c.now)
	if j.spec.State == event.StateFailed {
		j.log.Failed()
		j.log.Flush()
	}
}

func (j *job) stderr(text string) {
	if j.log != nil {
		j.unread = append(j.unread, text...)
	}
}

func (j *job) stdout(text string) {
	j.held = append(j.held, text...)
	if j.style != buffered || len(j.held) >= bufferBytes {
		j.flush()
	}
}

func (j *job) flush() { j.unread, j.held = append(j.unread, j.held...), j.held[:0] }

// fill words one of a program's texts. A job whose output is withheld says nothing.
func (c *Cluster) fill(j *job, text string, at float64) string {
	if j.style == withheld {
		return ""
	}
	return os.Expand(text, func(name string) string { return j.figure(name, c.at(at), at-j.began) })
}

func (j *job) figure(name string, now time.Time, elapsed float64) string {
	step, steps := j.record*j.every, j.records*j.every
	switch name {
	case "step":
		return strconv.Itoa(step)
	case "steps":
		return strconv.Itoa(steps)
	case "percent":
		return strconv.Itoa(100 * step / steps)
	case "epoch":
		return strconv.Itoa(1 + (j.record-1)/epochRecords)
	case "lastEpoch":
		return strconv.Itoa(1 + (j.records-1)/epochRecords)
	case "within":
		return strconv.Itoa((1 + (j.record-1)%epochRecords) * j.every)
	case "perEpoch":
		return strconv.Itoa(epochRecords * j.every)
	case "cycle":
		return strconv.Itoa(1 + (j.record-1)%14)
	case "epochs":
		return python(3*float64(step)/float64(steps), 'f', 2)
	case "samples":
		return strconv.Itoa(256 * step)
	case "batch":
		return python(256*j.batch(), 'f', 0)
	case "skipped":
		return python(bit(j.skipped), 'f', 0)
	case "loss":
		return python(j.loss, 'f', 4)
	case "short":
		return python(j.loss, 'g', 3)
	case "exact":
		return python(j.loss, 'E', 6)
	case "held":
		return python(1.1*j.trend, 'f', 4)
	case "rival":
		return python(j.rival, 'f', 4)
	case "norm":
		return python(j.gradNorm, 'f', 3)
	case "time":
		return now.Format(time.DateTime)
	case "seconds":
		return python(elapsed, 'f', 1)
	case "ms":
		return python(1000*j.step, 'f', 1)
	case "perSecond":
		return python(1/j.smoothed, 'f', 2)
	case "rate":
		if j.smoothed > 1 {
			return python(j.smoothed, 'f', 2) + "s/it"
		}
		return python(1/j.smoothed, 'f', 2) + "it/s"
	case "bar":
		return fmt.Sprintf("%3d%%|%-10s| %d/%d [%s<%s", 100*step/steps, strings.Repeat("█", 10*step/steps), step, steps,
			clock(elapsed), clock(float64(steps-step)*j.smoothed))
	}
	panic("a program prints the unknown figure " + name)
}

// python formats a number as Python does.
func python(v float64, format byte, digits int) string {
	switch {
	case math.IsNaN(v):
		return "nan"
	case math.IsInf(v, 0):
		return "inf"
	}
	return strconv.FormatFloat(v, format, digits, 64)
}

// clock formats a length of time as tqdm does.
func clock(seconds float64) string {
	s := int(seconds)
	return strings.TrimPrefix(fmt.Sprintf("%d:%02d:%02d", s/3600, s/60%60, s%60), "0:")
}

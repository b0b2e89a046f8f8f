package trainlog

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Columns reads a table of metrics, by the same names and counters as the lines of a log.
type Columns struct {
	log *Log
	// meanings has an entry for each column that is read.
	meanings map[int]*meaning
	// metrics names the columns that a job's rules read, and found has their values in the current row.
	metrics map[int]string
	found   event.Metrics
	// held is the step being gathered: loggers spread one step over several rows.
	held, row record
	loss      *meaning
	// serial says that the times are a spreadsheet's count of days, which the first of them shows.
	timed, serial bool
	rows          int64
	// Planned is the number of the last step, for a table that states it.
	Planned int64
}

// Relevant reports whether a column of this name could be read.
func (s Settings) Relevant(name string) bool {
	m := interpret(s, name)
	return m.role != roleNone && m.role != roleValidation && m.role != roleTurn && !m.unsure || s.metricOf(name) != ""
}

// IsHeader reports whether the names are those of a table with a training loss and a counter.
func (s Settings) IsHeader(names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return strings.Contains(name, "loss") || s.Loss != "" }) && s.namesTable(names)
}

// namesTable takes a loss by any name that is no guess.
func (s Settings) namesTable(names []string) bool {
	prose := func(name string) bool { return strings.ContainsAny(name, "={") || strings.Contains(name, ": ") }
	var loss, counter bool
	for _, name := range names {
		if prose(name) && !strings.Contains(name, " - ") {
			return false
		}
		m := interpret(s, name)
		loss = loss || m.role == roleLoss && !m.unsure
		counter = counter || (m.role == roleStep || m.role == roleEpoch) && (m.score > scoreMinor || m.key == "batch")
	}
	return loss && counter
}

// NewColumns chooses the best column for each signal: of equals, the first.
func NewColumns(s Settings, file ingest.File, names []string, emit func(event.Event)) *Columns {
	type slot struct {
		role   role
		signal event.Signal
	}
	c := &Columns{log: New(s, Options{Job: file.Job, Zone: file.Zone}, emit), meanings: map[int]*meaning{}, metrics: map[int]string{}}
	best := map[slot]int{}
	for column, name := range names {
		if metric := s.metricOf(name); metric != "" && len(c.metrics) < len(s.Metrics)+maxUnwanted {
			c.metrics[column] = metric
		}
		m := interpret(s, name)
		c.log.series.stage.LossRises = c.log.series.stage.LossRises || m.rises && !m.unsure
		if m.role == roleNone && in(" date datetime ", m.key) {
			m.role = roleTime
		}
		if m.role == roleNone && in(splitWords, m.key) {
			c.meanings[column] = &meaning{role: roleSplit}
			continue
		}
		if m.role == roleNone || m.role == roleValidation || m.role == roleRunTime || m.role == roleTurn || m.unsure || m.aside && !m.training {
			continue
		}
		if earlier, taken := best[slot{m.role, m.signal}]; taken {
			if m.score <= c.meanings[earlier].score {
				continue
			}
			delete(c.meanings, earlier)
		}
		best[slot{m.role, m.signal}], c.meanings[column] = column, m
		if m.role == roleLoss {
			c.loss = m
		}
	}
	return c
}

// Reads reports whether the column is one of those chosen.
func (c *Columns) Reads(column int) bool { return c.meanings[column] != nil || c.metrics[column] != "" }

// Counts reports whether the column is that of the steps.
func (c *Columns) Counts(column int) bool {
	return c.meanings[column] != nil && c.meanings[column].role == roleStep
}

// Check says why a number cannot be read, if it is the first of a column of times and could be either seconds or a date.
// A column with more decimals than a timer prints is of dates.
func (c *Columns) Check(column int, number float64, decimals int) error {
	if m := c.meanings[column]; !c.timed && m != nil && m.role == roleTime && couldBeSerial(m, number) && m.key == "time" && decimals <= 2 {
		return fmt.Errorf(`time: %v is ambiguous: it may be seconds or a spreadsheet's date. Name the column "elapsed" or "date"`, number)
	}
	return nil
}

// couldBeSerial reports whether a number is a day from 2000 to 2099 as spreadsheets count them, under a name that allows it.
func couldBeSerial(m *meaning, number float64) bool {
	return number >= 36526 && number < 73051 && in(" time timestamp date datetime walltime ", strings.ReplaceAll(m.key, " ", ""))
}

func (c *Columns) serialStamp(days float64) stamp {
	const day = 24 * 60 * 60
	// Few decimals leave a whole second a little out.
	seconds := math.Round(days*day*1e3) / 1e3
	if math.Abs(seconds-math.Round(seconds)) < 0.05 {
		seconds = math.Round(seconds)
	}
	t := time.Date(1899, time.December, 30, 0, 0, int(seconds), int(math.Round(math.Mod(seconds, 1)*1e3))*1e6, c.log.options.Zone)
	return stamp{time: t.UTC(), dated: true, hasYear: true, coarse: t.Nanosecond() == 0}
}

// Set gives the current row a number.
func (c *Columns) Set(column int, number float64) {
	if name := c.metrics[column]; name != "" && len(c.found) < event.MaxMetrics {
		c.found = append(c.found, event.Metric{Name: name, Number: number})
	}
	m, r := c.meanings[column], &c.row
	counts := number >= 0 && number <= maxStep && number == math.Trunc(number)
	if m != nil && m.role == roleTime && !c.timed {
		c.timed, c.serial = true, couldBeSerial(m, number)
	}
	switch {
	case m == nil:
	case m.role == roleTime && c.serial:
		if couldBeSerial(m, number) {
			r.stamp = c.serialStamp(number)
		}
	case m.role == roleLoss:
		r.values.Set(event.Loss, number)
	case m.role == roleSignal && isDuration(m.signal) && m.unit > 0:
		r.values.Set(m.signal, number*m.unit)
	case m.role == roleSignal:
		r.values.Set(m.signal, number)
	case m.role == roleRate:
		if _, known := r.values.Get(event.StepSeconds); !known {
			r.values.Set(event.StepSeconds, 1/number)
		}
	case m.role == roleTime && m.unit > 0 && number < 1e9:
		r.takeTime(m, number*m.unit, false)
	case m.role == roleTime:
		r.takeTime(m, number, number == math.Trunc(number) && number < 1e12)
	case m.role == roleStep && counts:
		r.count = count{name: m, at: int64(number)}
	case m.role == roleEpoch && counts && number < 1<<20:
		r.epoch = count{name: m, at: int64(number)}
	case m.role == roleRank && counts && number <= event.MaxRank:
		r.rank = int(number)
	}
}

// SetText gives the current row a cell that is no number, and reports whether it was a time or a split.
func (c *Columns) SetText(column int, text string) bool {
	if m := c.meanings[column]; m != nil && m.role == roleSplit {
		words := wordsOf(text)
		c.row.aside = c.row.aside || anyIn(validationWords, words) && !anyIn(trainingWords, words)
		return true
	} else if m == nil || m.role != roleTime {
		return false
	}
	c.row.stamp = c.log.stampOf(line{text: []byte(text)})
	for _, layout := range []string{"2 Jan 2006 15:04:05", "Jan 2, 2006 15:04:05", time.ANSIC, "1/2/2006 15:04:05", "2/1/2006 15:04:05"} {
		if c.row.stamp.found() {
			break
		}
		if t, err := time.ParseInLocation(layout, text, c.log.options.Zone); err == nil && (t.Day() > 12 || !strings.Contains(layout, "/")) {
			c.row.stamp = stamp{time: t.UTC(), dated: true, hasYear: true, coarse: t.Nanosecond() == 0}
		}
	}
	return c.row.stamp.found()
}

// EndRow takes the current row, or drops it.
func (c *Columns) EndRow(keep bool) {
	r := c.row
	if keep && c.found != nil {
		defer c.log.holdMetrics(event.Event{Rank: r.rank, Step: r.count.at, Metrics: c.found})
	}
	c.row, c.found = record{}, nil
	if !keep || r.aside || len(r.values) == 0 {
		return
	}
	c.rows++
	if r.count.name == nil {
		r.count, r.epoch = r.epoch, count{}
	}
	if r.count.name == nil {
		r.count = count{name: &meaning{role: roleStep}, at: c.rows}
	}
	repeats := slices.ContainsFunc(r.values, func(v event.Value) bool { _, has := c.held.values.Get(v.Signal); return has })
	if h := &c.held; h.count.name != nil && h.count.at == r.count.at && h.rank == r.rank && !repeats {
		h.values = append(h.values, r.values...)
		return
	}
	c.Close()
	c.held = r
}

// Close emits the last step.
func (c *Columns) Close() {
	defer c.log.releaseMetrics()
	if c.held.count.name == nil {
		return
	}
	if c.held.rank == 0 {
		c.held.rank = noRank
	}
	// A table has one loss, so a step that goes back is a new attempt whichever row has it.
	c.held.loss, c.log.series.chosen.seen = c.loss, 1
	e := c.log.series.step(&c.held, line{})
	e.PlannedSteps = c.Planned
	c.log.series.send(e)
	c.held = record{}
}

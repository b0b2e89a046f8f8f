package scalars

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	// lookAhead is how many values and events are held back, in case a better name for the loss comes after them.
	lookAhead = 1 << 13
	// maxNestedBytes is the longest dictionary that is searched for metrics. Longer ones are tables and histograms.
	maxNestedBytes = 64 << 10
	// W&B adds these to every row. Its step counts the calls of wandb.log, unless the caller gives one.
	wandbStep, wandbTime = "_step", "_timestamp"
)

// history turns a run's rows of metrics into steps, and keeps the run's other events in order among them.
type history struct {
	settings trainlog.Settings
	file     ingest.File
	emit     func(event.Event)

	// kinds has every name so far, and fresh those that have not yet been weighed against the chosen ones.
	kinds map[string]nameKind
	fresh []string
	// order lists the names that are read, and chosen gives each one's place in columns.
	order   []string
	chosen  map[string]int
	columns *trainlog.Columns
	// counter is the last value in the column of steps, for a row that lacks one.
	counter float64

	waiting []entry
	weight  int

	rows            int
	latest          time.Time
	gaveLoss, rises bool
}

type nameKind int

const (
	nameUnread nameKind = iota
	nameLoss
	nameCounter
	nameOther
)

// entry is a row, or else an event to pass on.
type entry struct {
	row   map[string]string
	event *event.Event
}

func newHistory(s trainlog.Settings, file ingest.File, emit func(event.Event)) *history {
	return &history{settings: s, file: file, emit: emit, kinds: map[string]nameKind{wandbStep: nameCounter, wandbTime: nameOther}}
}

// take reads HistoryRecord{1: HistoryItem}.
func (h *history) take(message []byte) error {
	row, known := map[string]string{}, len(h.fresh)
	var failure error
	summary := false
	err := eachItem(message, 1, func(key string, value []byte) {
		eachLeaf(key, value, func(name string, value []byte) {
			// The Hugging Face Trainer ends with a row that has the mean of all its losses.
			summary = summary || strings.HasSuffix(name, "train_runtime")
			kind, err := h.kindOf(name)
			text := string(bytes.Trim(value[:min(len(value), 64)], `"`))
			if _, ok := numberIn(value); kind == nameLoss && !ok && strings.HasPrefix(string(value), `"`) {
				err = notANumber(name, []byte(text))
			} else if kind != nameUnread {
				row[name] = text
			}
			failure = cmp.Or(failure, err)
		})
	})
	// Of equally good names the first is chosen, and a row's items come in no fixed order.
	slices.Sort(h.fresh[known:])
	seconds, _ := strconv.ParseFloat(row[wandbTime], 64) // zero is no time
	h.latest = unixTime(seconds)
	if h.rows++; err == nil && !summary {
		h.hold(entry{row: row})
	}
	return cmp.Or(err, failure)
}

// eachLeaf gives the values in a dictionary the names that W&B shows, such as "train.loss". Any other value is its own leaf.
func eachLeaf(name string, value []byte, each func(name string, value []byte)) {
	const maxDepth = 8
	var inner map[string]json.RawMessage
	if !bytes.HasPrefix(value, []byte("{")) {
		each(name, value)
	} else if len(value) <= maxNestedBytes && strings.Count(name, ".") < maxDepth && json.Unmarshal(quoteNonFinite(value), &inner) == nil && inner["_type"] == nil {
		for key, value := range inner {
			eachLeaf(name+"."+key, value, each)
		}
	}
}

// numberIn reads a JSON number. W&B writes NaN and Infinity bare or in quotes, depending on its version.
func numberIn(value []byte) (float64, bool) {
	number, err := strconv.ParseFloat(string(bytes.Trim(value, `"`)), 64)
	return number, err == nil
}

// kindOf finds what a name is by reading a table that has only that column.
func (h *history) kindOf(name string) (nameKind, error) {
	kind, known := h.kinds[name]
	if known || len(h.kinds) > maxKeys || len(name) > event.MaxNameBytes || isWandBsOwn(name) {
		return kind, nil
	}
	alone := trainlog.NewColumns(h.settings, h.file, []string{name}, func(e event.Event) {
		if _, ok := e.Values.Get(event.Loss); ok {
			kind = nameLoss
		}
	})
	if alone.Counts(0) {
		kind = nameCounter
	} else if alone.Reads(0) {
		kind = nameOther
	}
	alone.Set(0, 0.5)
	alone.EndRow(true)
	alone.Close()
	if h.kinds[name], h.fresh = kind, append(h.fresh, name); len(h.kinds) > maxKeys {
		return kind, fmt.Errorf("there are over %d names of metrics, and later ones are left out", maxKeys)
	}
	return kind, nil
}

// isWandBsOwn recognises what W&B adds to a row: its bookkeeping, and wandb.watch's histograms of a model's layers.
func isWandBsOwn(name string) bool {
	return strings.HasPrefix(name, "_") || strings.HasPrefix(name, "gradients/") || strings.HasPrefix(name, "parameters/")
}

// pass sends an event after the steps that came before it.
func (h *history) pass(e event.Event) { h.hold(entry{event: &e}) }

func (h *history) hold(e entry) {
	h.waiting, h.weight = append(h.waiting, e), h.weight+1+len(e.row)
	if h.weight >= lookAhead {
		h.release()
	}
}

// flush sends all that is held.
func (h *history) flush() {
	h.release()
	h.columns.Close()
}

func (h *history) release() {
	h.choose()
	for _, e := range h.waiting {
		if e.event == nil {
			h.setRow(e.row)
			continue
		}
		h.columns.Close()
		h.emit(*e.event)
	}
	h.waiting, h.weight = nil, 0
}

func (h *history) setRow(row map[string]string) {
	for _, name := range h.order {
		column := h.chosen[name]
		number, err := strconv.ParseFloat(row[name], 64)
		switch {
		case h.columns.Counts(column):
			if err == nil {
				h.counter = number
			}
			h.columns.Set(column, h.counter)
		case err == nil:
			h.columns.Set(column, number)
		case row[name] != "":
			h.columns.SetText(column, row[name])
		}
	}
	h.columns.EndRow(true)
}

// choose starts a new table if a fresh name is better than a chosen one. Keeping the old table keeps what it knows of the pace.
func (h *history) choose() {
	if h.columns != nil && len(h.fresh) == 0 {
		return
	}
	// W&B's time comes first, to be preferred to the run's own, and its step last, to give way.
	names := []string{wandbTime}
	for _, name := range append(slices.Clone(h.order), h.fresh...) {
		if name != wandbTime && name != wandbStep {
			names = append(names, name)
		}
	}
	names, h.fresh = append(names, wandbStep), nil
	columns := trainlog.NewColumns(h.settings, h.file, names, h.send)
	for column, name := range names {
		if columns.Reads(column) && h.kinds[name] == nameLoss {
			names = h.withoutStrayCounters(names, name)
			columns = trainlog.NewColumns(h.settings, h.file, names, h.send)
			break
		}
	}
	chosen, order := map[string]int{}, []string(nil)
	for column, name := range names {
		if columns.Reads(column) {
			chosen[name], order = column, append(order, name)
		}
	}
	if h.columns != nil && slices.Equal(order, h.order) {
		return
	}
	if h.columns != nil {
		h.columns.Close()
	}
	h.columns, h.chosen, h.order = columns, chosen, order
}

// withoutStrayCounters drops the counters that are never in a row with the loss, which count something else.
func (h *history) withoutStrayCounters(names []string, loss string) []string {
	beside := map[string]bool{wandbStep: true}
	for _, name := range h.order {
		beside[name] = true
	}
	for _, e := range h.waiting {
		if e.row[loss] != "" {
			for name := range e.row {
				beside[name] = true
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return h.kinds[name] == nameCounter && !beside[name] })
}

func (h *history) send(e event.Event) {
	_, hasLoss := e.Values.Get(event.Loss)
	h.gaveLoss, h.rises = h.gaveLoss || hasLoss, h.rises || e.Stage.LossRises
	// One process writes the whole file, so a counter that starts again is no new attempt.
	e.Attempt, e.Stage.LossRises = 0, h.rises
	h.emit(e)
}

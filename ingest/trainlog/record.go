package trainlog

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	noRank = -1
	// maxMeanings bounds the memory of names. A log has a few dozen that matter.
	maxMeanings = 4096
)

// count is a counter as a line shows it: "step 120/500".
type count struct {
	// name is nil when the line has no such counter.
	name      *meaning
	at, total int64
}

// unnamed reports whether the counter is a bare fraction, or counts batches, as the ones within an epoch do.
func (c count) unnamed() bool {
	return c.name.role != roleStep || strings.Contains(c.name.key, "batch")
}

// record is what one line says, before it is known to be a training step.
type record struct {
	count, epoch count
	// lone is the first whole number that no name explains, or a round or the like.
	lone   count
	rank   int
	values event.Values
	loss   *meaning
	// losses are all of the line's, and rises says that some name shows them to rise by nature.
	losses []namedLoss
	rises  bool
	// relapsed says that the loss is back near the stage's first, as a new model's is.
	relapsed bool
	// spent is a time that may be a step's or a running total.
	spent        *meaning
	spentSeconds float64
	spentCoarse  bool
	skipped      float64
	hasSkipped   bool
	stamp        stamp

	bar bool
	// barSeconds is the time since the bar began, if it is clocked.
	barSeconds float64
	clocked    bool
	// label is the text before a progress bar.
	label *meaning
	// aside is a line about validation or checkpoints, and summary one that has a validation loss too.
	aside, summary                bool
	fractionalEpoch, pointedEpoch bool
	// asideLoss says that the line has a loss, which was left out for being a validation's.
	asideLoss bool
	// passed is the epoch with its fraction.
	passed           float64
	runEnded, timing bool
	// remark says that a name may hold a remark's phrase, and tail is the text after the last number.
	remark bool
	tail   []byte
	// measures says that a name so far was of time, memory or the like.
	measures bool
	// countFirst is a bare fraction that stood before the epoch, where a logger puts "rank/ranks".
	countFirst bool
}

// reader turns lines into records.
type reader struct {
	settings Settings
	meanings map[string]*meaning
	// recent spares most names the hashing of a map.
	recent   [256]*meaning
	headings headings
}

func (d *reader) meaningOf(name []byte) *meaning {
	slot := &d.recent[(len(name)*31+int(at(name, len(name)/2))*7+int(at(name, len(name)-2)))%len(d.recent)]
	if m := *slot; m != nil && m.text == string(name) {
		return m
	}
	m := d.meanings[string(name)]
	if m == nil {
		if len(d.meanings) >= maxMeanings {
			clear(d.meanings)
		}
		text := string(name)
		m = interpret(d.settings, text)
		m.text, m.remark = text, len(name) == maxNameBytes || anyRemark.in(name)
		d.meanings[text] = m
	}
	*slot = m
	return m
}

// read fills r from a line's fields.
func (d *reader) read(line []byte, r *record) {
	*r = record{rank: noRank, values: r.values[:0], losses: r.losses[:0]}
	validation := d.headings.underValidation(line)
	line = d.headings.name(withPlainMarks(line))
	var f field
	var scores [event.LogBytes - event.Loss]int
	set := func(signal event.Signal, score int, number float64) bool {
		if score <= scores[signal-event.Loss] || !signal.Possible(number) {
			return false
		}
		scores[signal-event.Loss] = score
		r.values.Set(signal, number)
		return true
	}
	r.tail = line
	var follows *meaning
	for f.next(line) {
		m := d.meaningOf(f.name)
		if follows != nil && (m.key == "" || in(" is was ", m.key)) {
			m = follows
		}
		if m.unsure && !bytes.ContainsAny(f.number, ".eEnN") {
			m = m.whole
		}
		follows, r.measures = m.follows, r.measures || m.measures
		r.remark, r.tail = r.remark || m.remark, line[f.end:]
		if r.label == nil {
			r.label, r.aside = m, m.infers && f.total != nil
		}
		validation = validation && !m.training || m.tagged
		if r.loss == nil && m.role != roleValidation {
			r.aside = (r.aside || m.aside) && !m.training
		}
		r.rises = r.rises || m.rises && !m.unsure
		if m.role == roleTurn || m.role == roleNone && (r.lone.name == nil || f.total != nil) {
			r.takeLone(m, &f, line)
		}
		if m.role == roleStep || m.role == roleEpoch || f.total != nil && m.role == roleNone {
			r.takeCount(m, &f, line)
			continue
		}
		if m.role == roleNone && f.unit == nil {
			r.takePair(m, &f, line)
			continue
		}
		number, ok := f.float()
		if !ok || at(line, f.end) == '%' {
			continue
		}
		number *= f.magnitude(line)
		unit, perStep, rate := parseUnit(f.unit)
		if unit == 0 {
			unit = m.unit
		}
		if unit == 0 {
			unit = 1
		}
		switch {
		case m.role == roleLoss:
			r.asideLoss = r.aside
			if r.aside || !r.couldBeLoss(m, &f, line) {
				break
			}
			// A guess gives way to whatever couldBeLoss lets follow it.
			if r.loss != nil && r.loss.unsure {
				scores[0], r.losses = 0, r.losses[:0]
			}
			if set(event.Loss, m.score, number) {
				r.loss, validation = m, validation || labelledValidation(line[f.end:])
			}
			if len(r.losses) < maxLosses && !slices.ContainsFunc(r.losses, func(l namedLoss) bool { return l.name.key == m.key }) {
				r.losses = append(r.losses, namedLoss{m, number})
			}
		case m.role == roleValidation:
			r.summary = true
		case m.role == roleRunTime:
			r.runEnded = true
		case m.role == roleRank:
			if n, ok := whole(f.number); ok && n <= event.MaxRank && r.rank == noRank {
				r.rank = int(n)
			}
		case m.role == roleSkipped:
			r.skipped, r.hasSkipped = number, true
		case rate || m.role == roleRate:
			set(event.StepSeconds, scoreFair, 1/number)
		case m.role == roleSignal && isDuration(m.signal):
			set(m.signal, m.score, number*unit)
		case m.role == roleSignal:
			set(m.signal, m.score, number)
		case perStep:
			set(event.StepSeconds, scoreFair, number*unit)
		case m.role == roleTime:
			r.takeTime(m, number*unit, unit >= 1 && bytes.IndexByte(f.number, '.') < 0)
		case m.key == "" && unit < 1:
			set(event.StepSeconds, scoreMinor, number*unit)
		}
	}
	if r.label == nil {
		d.headings.learn(d.settings, line)
	}
	if rest := line[f.end:]; r.loss != nil && (validation || len(rest) > len("set=val")-1 && d.meaningOf(rest[:min(len(rest), maxNameBytes)]).tagged) {
		r.loss, r.values, r.aside = nil, r.values[:0], true
	}
	// The Hugging Face Trainer's "epoch: 0.0" is a rounded fraction.
	if r.pointedEpoch && (r.loss == nil || r.loss.key == "loss" || r.runEnded) {
		r.epoch, r.fractionalEpoch = count{}, true
	}
	if r.bar && !r.clocked && r.epoch.name != nil && bytes.Contains(line, []byte(" • ")) && lightningRich.Match(line) {
		r.epoch.at, r.epoch.total = r.epoch.at+1, r.epoch.total+min(r.epoch.total, 1)
	}
	// An episode's "steps" are its length.
	if r.lone.name != nil && r.lone.name.role == roleTurn && r.epoch.name == nil && !r.bar && (r.count.name == nil || r.count.name.counter == "steps") {
		r.count = r.lone
	}
	r.timing = scores[event.StepSeconds-event.Loss] > 0 || scores[event.GradNorm-event.Loss] > 0
	r.aside = r.loss == nil && (r.aside || r.summary && !r.bar)
}

// lightningRich is the clock of Lightning's Rich bar, whose "Epoch 2/2" is the last of three.
var lightningRich = regexp.MustCompile(` \d+:\d\d:\d\d • [-\d:]+ +[\d.]+it/s`)

// couldBeLoss rules out a time's "cost", the index in a list of pairs, and a guess that has no counter before it.
func (r *record) couldBeLoss(m *meaning, f *field, line []byte) bool {
	index := at(line, f.end) == ',' && at(f.name, len(f.name)-1) == '(' && skipDigits(f.number, 0) == len(f.number)
	if index || f.unit != nil && (m.counter == "cost" || m.unsure) {
		return false
	}
	if !m.unsure {
		return true
	}
	total, next := m.counter == "total", skipSpaces(line, f.end)
	size := isLetter(at(line, next)) && (at(line, next+1) == 'B' || at(line, next+1) == 'i' && at(line, next+2) == 'B')
	counted := r.epoch.name != nil || r.count.name != nil && r.count.name.role != roleTurn
	return counted && !size && (!total || !r.measures) && (r.loss == nil || r.loss.unsure && total)
}

func (r *record) drop(signal event.Signal) {
	r.values = slices.DeleteFunc(r.values, func(v event.Value) bool { return v.Signal == signal })
}

// takeLone keeps the line's likeliest counter: a round or the like, else the first with a total, else the first.
func (r *record) takeLone(m *meaning, f *field, line []byte) {
	if old := r.lone; old.name != nil && (old.name.role == roleTurn || m.role != roleTurn && old.total > 0) {
		return
	}
	n, ok := whole(f.number)
	total, _ := whole(f.total)
	if !ok || f.unit != nil || at(line, f.end) == '%' || isLetter(at(line, f.end)) || at(line, f.end) == ',' && isDigit(at(line, f.end+1)) || f.total != nil && n > total {
		return
	}
	r.lone = count{m, n, total}
}

func isDuration(s event.Signal) bool { return s >= event.StepSeconds && s <= event.DataWaitSeconds }

func (r *record) takeTime(m *meaning, seconds float64, coarse bool) {
	const year2001, year2100 = 1e9, 4.1e9
	if seconds >= year2001*1000 {
		seconds /= 1000
	}
	if seconds >= year2001 && seconds < year2100 {
		r.stamp = stamp{time: time.UnixMicro(int64(seconds*1e6 + 0.5)).UTC(), dated: true, hasYear: true, coarse: coarse}
	} else if r.spent == nil && seconds >= 0 {
		r.spent, r.spentSeconds, r.spentCoarse = m, seconds, coarse
	}
}

func (r *record) takeCount(m *meaning, f *field, line []byte) {
	n, ok := whole(f.number)
	total, _ := whole(f.total)
	c := count{m, n, total}
	if m.role == roleEpoch {
		r.passed, _ = f.float()
		// The Hugging Face Trainer writes a whole fraction as '1'.
		r.pointedEpoch = r.pointedEpoch || bytes.HasSuffix(f.name, []byte("'epoch': '"))
	}
	switch {
	case m.role == roleEpoch && !ok:
		r.fractionalEpoch = true
	case !ok || total > 0 && n > total && m.role == roleNone || total > 1<<40 || at(line, f.end) == '%':
	case m.counter == "steps" && m.score == scoreFair && bytes.IndexByte(f.number, '.') >= 0:
		// An average length, which is whole now and then.
	case m.role == roleEpoch || m.role == roleNone && r.count.name == nil && fractionFollows(line[f.end:], m.training):
		if r.epoch.name == nil && n < 1<<20 {
			r.epoch, r.pointedEpoch, r.countFirst = c, r.pointedEpoch || bytes.IndexByte(f.number, '.') >= 0, r.count.name != nil
		}
	case m.role == roleStep:
		if r.count.name == nil || m.score > r.count.name.score || r.count.name.role != roleStep && !r.bar && (r.epoch.name == nil || r.countFirst) {
			if c.total == 0 && c.at == r.count.at {
				c.total = r.count.total
			}
			r.count = c
		}
	case !r.bar && isBar(f, line):
		r.bar, r.count = true, c
		r.barSeconds, r.clocked = barClock(line[f.end:])
	case r.count.name == nil && (m.key == "" || m.training || m.aside):
		r.count = c
	}
}

// labelledValidation reports whether a number is followed by "(val)" or "[eval]".
func labelledValidation(rest []byte) bool {
	start := skipSpaces(rest, 0)
	if c := at(rest, start); c != '(' && c != '[' || !isLetter(at(rest, start+1)) {
		return false
	}
	end := bytes.IndexAny(rest, ")]")
	return end > start && in(validationWords, strings.ToLower(string(rest[start+1:end]))) && end == len(bytes.TrimRight(rest, " "))-1
}

// fractionFollows tells the epoch of "[3/25][120/500]".
func fractionFollows(rest []byte, training bool) bool {
	if !bytes.HasPrefix(rest, []byte("][")) {
		return false
	}
	end := skipDigits(rest, skipSpaces(rest, 2))
	return training || at(rest, end) == '/' && at(rest, skipDigits(rest, end+1)) == ']'
}

// takePair reads the bare numbers that count: timm's "Train: 3 [", mmengine's "[3][", "[3, 2000] loss", XGBoost's "[3]" and tqdm's "120it [".
func (r *record) takePair(m *meaning, f *field, line []byte) {
	rest := line[f.end:]
	if c := at(rest, 0); r.count.name != nil || c != 'i' && c != ']' && c != ',' && at(rest, 1) != '[' {
		return
	}
	n, ok := whole(f.number)
	switch {
	case !ok || n >= 1<<20 && rest[0] != 'i':
	case bytes.HasPrefix(rest, []byte("it [")):
		r.bar, r.count = true, count{m, n, 0}
		r.barSeconds, r.clocked = barClock(rest)
	case bytes.HasPrefix(rest, []byte("]\t")) && f.end == len("[")+len(f.number):
		r.count = count{m, n, 0}
	case r.epoch.name != nil && r.epoch.name.role == roleNone && bytes.HasPrefix(rest, []byte("]")) && at(f.name, 0) == ',':
		r.count = count{m, n, 0}
	case m.training && bytes.HasPrefix(rest, []byte(" [")), at(f.name, len(f.name)-1) == '[' && bytes.HasPrefix(rest, []byte(", ")):
		r.epoch = count{m, n, 0}
	}
}

// isBar recognises the fraction of a tqdm bar, "| 3/10 [", and of a Keras or Rich one, "3/10 [==" or "━━ 3/10".
func isBar(f *field, line []byte) bool {
	if f.total == nil {
		return false
	}
	rest := line[f.end:]
	if bytes.HasPrefix(rest, []byte(" [")) && (isDigit(at(rest, 2)) && bytes.IndexByte(rest[:min(len(rest), 6)], ':') > 0 || bytes.ContainsAny(rest[2:min(len(rest), 3)], "=>.")) {
		return true
	}
	keras := bytes.HasPrefix(rest, []byte(" - ")) && len(bytes.TrimSpace(f.name)) == 0 && isDigit(at(rest, 3))
	return keras || bytes.HasPrefix(rest, []byte(" ━")) || bytes.HasSuffix(f.name, []byte("━ ")) || bytes.HasSuffix(f.name, []byte("─ ")) ||
		bytes.HasSuffix(f.name, []byte("╸ "))
}

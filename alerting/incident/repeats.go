package incident

import (
	"maps"
	"slices"
	"time"
)

// repeatMemory is how long a device is remembered as a cause.
const repeatMemory = 90 * 24 * time.Hour

// SetFalseAlarm says whether an incident that is still held counts as a false alarm.
func (c *Correlator) SetFalseAlarm(id string, is bool) {
	for _, r := range c.Records {
		if r.ID == id && r.FalseAlarm != is {
			r.FalseAlarm = is
			c.touch(r)
		}
	}
}

// culpritOf is the device that an incident counts against, if any.
func culpritOf(i *Incident, findings []*tracked) string {
	if findings[0].record.FalseAlarm {
		return ""
	}
	return i.culprit()
}

// countRepeats fills in the Repeats of the incidents of some groups. That is all that one component takes from another.
func (c *Correlator) countRepeats(groups [][]*tracked, incidents []Incident) {
	changed, done := map[string]bool{}, map[*record]bool{}
	for n, findings := range groups {
		culprit := culpritOf(&incidents[n], findings)
		for _, t := range findings {
			if t.record.Culprit != culprit {
				changed[c.fileCulprit(t.record, culprit)], changed[culprit] = true, true
			}
			culprit = "" // Only the first stands for the incident.
		}
		if first := findings[0].record; first.Culprit != "" {
			done[first] = true
		}
	}
	for culprit := range changed {
		c.touchBlaming(culprit, done)
	}
	for n, findings := range groups {
		first := findings[0].record
		for _, other := range c.byCulprit[first.Culprit] {
			if other.Opened < first.Opened {
				incidents[n].Repeats++
			}
		}
		incidents[n].Repeats += c.blamedSince(first.Culprit, incidents[n].Opened.Add(-repeatMemory))
	}
}

func (c *Correlator) blamedSince(device string, since time.Time) (n int) {
	for _, at := range c.Blamed[device] {
		if at.After(since) {
			n++
		}
	}
	return n
}

// fileCulprit gives a record another culprit, and returns the one that it had.
func (c *Correlator) fileCulprit(r *record, culprit string) (old string) {
	old, r.Culprit = r.Culprit, culprit
	if c.byCulprit[old] = slices.DeleteFunc(c.byCulprit[old], func(other *record) bool { return other == r }); len(c.byCulprit[old]) == 0 {
		delete(c.byCulprit, old)
	}
	if culprit != "" {
		c.byCulprit[culprit] = append(c.byCulprit[culprit], r)
	}
	return old
}

// touchBlaming has a device's incidents count their repeats again, but for those done.
func (c *Correlator) touchBlaming(culprit string, done map[*record]bool) {
	for _, r := range c.byCulprit[culprit] {
		if !done[r] {
			c.touch(r)
		}
	}
}

// blame remembers the device that caused an incident which is retired.
func (c *Correlator) blame(device string, at time.Time) {
	if device == "" {
		return
	}
	if c.Blamed == nil {
		c.Blamed = map[string][]time.Time{}
	}
	c.Blamed[device] = append(slices.DeleteFunc(c.Blamed[device], func(t time.Time) bool { return at.Sub(t) > repeatMemory }), at)
}

// ForgetBlame drops the devices that have caused nothing for long.
func (c *Correlator) ForgetBlame(now time.Time) {
	maps.DeleteFunc(c.Blamed, func(device string, times []time.Time) bool {
		return now.Sub(times[len(times)-1]) > repeatMemory && c.byCulprit[device] == nil
	})
}

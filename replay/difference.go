package replay

import (
	"fmt"
	"io"
	"maps"

	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Difference is one input's summary under the site's own settings, and under others.
type Difference struct {
	Before *Summary `json:"before"`
	After  *Summary `json:"after"`
	// Change is After less Before. Recipients and ByKind have those that differ.
	Change     Counts            `json:"change"`
	Recipients map[string]Counts `json:"recipients"`
	ByKind     map[string]int    `json:"by_kind"`
	// Incidents counts those gained, lost, earlier, later and the same.
	Incidents map[string]int `json:"incidents"`
}

// Differ compares two summaries, given the changes in their incidents.
func Differ(before, after *Summary, changes []Change) Difference {
	d := Difference{
		Before: before, After: after, Change: after.plus(before.Counts, -1),
		Recipients: maps.Clone(after.Recipients), ByKind: maps.Clone(after.ByKind), Incidents: tally(changes),
	}
	for name, counts := range before.Recipients {
		d.Recipients[name] = d.Recipients[name].plus(counts, -1)
	}
	for kind, n := range before.ByKind {
		d.ByKind[kind] -= n
	}
	maps.DeleteFunc(d.Recipients, func(_ string, c Counts) bool { return c == Counts{} })
	maps.DeleteFunc(d.ByKind, func(_ string, n int) bool { return n == 0 })
	return d
}

// WriteText prints what changes, for a person to read.
func (d Difference) WriteText(w io.Writer) error {
	var out page
	before, after := d.Before, d.After
	out.line("Under the other settings, for %s:", words.Count(before.Jobs, "job"))
	out.line("%16s  messages", fromTo(before.Messages, after.Messages))
	out.line("%16s  pages", fromTo(before.Pages, after.Pages))
	out.line("%16s  pages at night (%s)", fromTo(before.NightPages, after.NightPages), before.hours())
	out.line("Incidents: %s", tallyWords(d.Incidents))
	if len(d.ByKind) > 0 {
		out.line("")
		out.line("By kind")
	}
	for _, kind := range mostFirst(d.ByKind, func(kind string) int { return max(d.ByKind[kind], -d.ByKind[kind]) }) {
		out.line("%16s  %s", fromTo(before.ByKind[kind], after.ByKind[kind]), kind)
	}
	if len(d.Recipients) > 0 {
		moved := func(name string) int { return max(d.Recipients[name].Messages, -d.Recipients[name].Messages) }
		out.recipients(d.Recipients, moved, "%16s%16s%16s  %s", func(name string) [3]string {
			a, b := before.Recipients[name], after.Recipients[name]
			return [3]string{fromTo(a.Messages, b.Messages), fromTo(a.Pages, b.Pages), fromTo(a.NightPages, b.NightPages)}
		})
	}
	out.notes(before, after)
	_, err := io.WriteString(w, out.String())
	return err
}

func fromTo(before, after int) string {
	if before == after {
		return fmt.Sprint(before)
	}
	return fmt.Sprintf("%d -> %d", before, after)
}

package replay

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// shownRecipients is how many recipients the text lists.
const shownRecipients = 20

// WriteText prints the counts for a person to read.
func (s *Summary) WriteText(w io.Writer) error {
	var out page
	out.line("%s would have been sent for %s, %d of them critical.", words.Count(s.Messages, "message"), words.Count(s.Jobs, "job"), s.Critical)
	if s.Messages > 0 {
		out.counts("By kind", s.ByKind)
		out.counts("By reason", s.ByReason)
		out.recipients(s.Recipients, func(name string) int { return s.ByRecipient[name] }, "%12s%8s%16s  %s", func(name string) [3]string {
			c := s.Recipients[name]
			return [3]string{fmt.Sprint(c.Messages), fmt.Sprint(c.Pages), fmt.Sprint(c.NightPages)}
		})
		out.line("")
		out.line("By night (%s): %s, %s", s.hours(), words.Count(s.NightMessages, "message"), words.Count(s.NightPages, "page"))
		for _, night := range slices.Sorted(maps.Keys(s.ByNight)) {
			out.line("  %6d  %s, with %s", s.ByNight[night], night, words.Count(s.PagesByNight[night], "page"))
		}
	}
	out.notes(s)
	_, err := io.WriteString(w, out.String())
	return err
}

func (s *Summary) hours() string { return strings.Replace(s.Night, "-", " to ", 1) + ", " + s.Zone }

// notes say what the counts suppose.
func (p *page) notes(all ...*Summary) {
	var paged, repeated, lifted, piloted bool
	for _, s := range all {
		paged, lifted, piloted = paged || s.Pages > 0, lifted || s.ShadowLifted, piloted || s.settings.Alerting.Shadow
		repeated = repeated || s.ByReason[string(notify.ReasonReminder)]+s.ByReason[string(notify.ReasonEscalated)] > 0
	}
	if paged || repeated || lifted || piloted {
		p.line("")
	}
	for _, note := range []string{
		words.If(paged, "A page is a message about a critical incident, other than its ending."),
		words.If(repeated, "Reminders and escalations go on until the input shows an acknowledgement or an end, so real ones would be fewer."),
		words.If(lifted, "The settings say shadow mode. These are the counts once it is turned off."),
		words.If(piloted, "A policy pilots a part of the site, so shadow mode holds as written."),
	} {
		if note != "" {
			p.line("%s", note)
		}
	}
}

func mostFirst[V any](m map[string]V, weight func(name string) int) []string {
	return slices.SortedFunc(maps.Keys(m), func(a, b string) int { return cmp.Or(weight(b)-weight(a), strings.Compare(a, b)) })
}

func (p *page) counts(title string, counts map[string]int) {
	p.line("")
	p.line("%s", title)
	for _, name := range mostFirst(counts, func(name string) int { return counts[name] }) {
		p.line("  %6d  %s", counts[name], name)
	}
}

// recipients lists the weightiest, with the cells for their messages, pages and pages at night.
func (p *page) recipients(all map[string]Counts, weight func(name string) int, format string, cells func(name string) [3]string) {
	p.line("")
	p.line("By recipient")
	p.line(format, "messages", "pages", "pages at night", "")
	names := mostFirst(all, weight)
	for _, name := range names[:min(len(names), shownRecipients)] {
		row := cells(name)
		p.line(format, row[0], row[1], row[2], name)
	}
	if more := len(names) - shownRecipients; more > 0 {
		p.line("  and %d more: --json lists them all", more)
	}
}

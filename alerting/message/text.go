package message

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Action is a labelled link.
type Action struct{ Label, Link string }

// Actions lists the message's links, the most useful first.
func (m Message) Actions() []Action {
	actions := []Action{
		{"Open incident", m.Links.Incident}, {"Runbook", m.Runbook}, {"Acknowledge", m.Links.Acknowledge}, {"Mute", m.Links.Mute},
	}
	return slices.DeleteFunc(actions, func(a Action) bool { return !isLink(a.Link) })
}

// RunbookCommand is the command that prints the runbook, when there is no page to link to.
func (m Message) RunbookCommand() string {
	if isLink(m.Runbook) {
		return ""
	}
	return m.Runbook
}

func isLink(s string) bool {
	return (strings.HasPrefix(s, "http://") || strings.HasPrefix(s, "https://")) && len(s) <= maxLink && printable(s) == s
}

// Footer says why the recipient got the message, and names the incident.
func (m Message) Footer() string {
	if m.Delivery.Incident == nil {
		return m.Why
	}
	return words.Sentences(m.Why, sentence("Incident "+m.Delivery.Incident.ID))
}

// Text is the message as plain text.
func (m Message) Text() string {
	return m.Status + ": " + m.Title + "\n\n" + m.body()
}

// Terminal is the message as it is shown in place of a channel that is not configured.
func (m Message) Terminal() string {
	head := "jobwatch: " + m.Subject + "\n"
	if to := m.Delivery.Recipient; to.Channel != "" && to.HasAddress() {
		head += "  Not sent to " + line(to.To, maxTitle) + ": " + line(to.Channel, maxName) + " is not configured.\n"
	}
	return head + indent(strings.ReplaceAll(m.body(), "\n\n", "\n"), "  ")
}

func (m Message) body() string {
	var evidence, facts, items, links strings.Builder
	for _, text := range m.Evidence {
		fmt.Fprintf(&evidence, "- %s\n", text)
	}
	for _, fact := range m.Facts {
		fmt.Fprintf(&facts, "%s: %s\n", fact.Label, fact.Value)
	}
	for _, item := range m.Items {
		fmt.Fprintf(&items, "- %s\n", words.Sentences(item.Text, item.Link))
	}
	for _, action := range m.Actions() {
		fmt.Fprintf(&links, "%s: %s\n", action.Label, action.Link)
	}
	if command := m.RunbookCommand(); command != "" {
		fmt.Fprintf(&links, "Runbook: %s\n", command)
	}
	next := m.Next
	if next != "" {
		next = "Next: " + next
	}
	var paragraphs []string
	for _, p := range []string{
		m.News, m.Verdict, evidence.String(), indent(m.Quote, "> "), facts.String(), items.String(), next, links.String(), m.Footer(),
	} {
		if p != "" {
			paragraphs = append(paragraphs, strings.TrimSuffix(p, "\n"))
		}
	}
	return strings.Join(paragraphs, "\n\n") + "\n"
}

func indent(text, prefix string) string {
	var b strings.Builder
	for l := range strings.Lines(text) {
		b.WriteString(prefix + l)
	}
	return b.String()
}

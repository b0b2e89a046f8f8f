package slack

import (
	"slices"
	"strings"

	api "github.com/slack-go/slack"

	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
)

// The sizes stay under Slack's: 4,000 characters for an edit's text, 3,000 for a section,
// 10 fields, and about 13,000 for all blocks.
const (
	maxText    = 3800
	maxSection = 2900
	maxQuote   = 1500
	maxFields  = 10
	maxField   = 400
	maxBlocks  = 11000
)

var symbols = map[message.Tone]string{
	message.ToneCritical: ":red_circle:", message.ToneWarning: ":warning:",
	message.ToneGood: ":white_check_mark:", message.ToneNeutral: ":white_circle:",
}

// escaper keeps mentions and links in users' text from working. Slack has no escape for a backtick,
// which could close the block around a quote, so a look-alike stands in.
var escaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "`", "ˋ")

func escape(s string) string { return escaper.Replace(s) }

func link(url, label string) string {
	if url == "" {
		return escape(label)
	}
	return "<" + escape(strings.ReplaceAll(url, "|", "%7C")) + "|" + escape(label) + ">"
}

// fit joins as many of the lines as the limit allows. Only the first is ever cut, and never inside an escape.
func fit(limit int, lines ...string) string {
	var kept string
	for _, line := range lines {
		switch {
		case line == "":
		case kept == "" && len(line) > limit:
			kept = strings.ToValidUTF8(line[:limit-len("…")], "")
			if amp := strings.LastIndex(kept, "&"); amp > strings.LastIndex(kept, ";") {
				kept = kept[:amp]
			}
			if open := strings.LastIndex(kept, "<"); open > strings.LastIndex(kept, ">") {
				kept = kept[:open]
			}
			kept += "…"
		case kept == "":
			kept = line
		case len(kept)+1+len(line) <= limit:
			kept += "\n" + line
		}
	}
	return kept
}

func markdown(text string) *api.TextBlockObject {
	return &api.TextBlockObject{Type: api.MarkdownType, Text: text, Verbatim: true}
}

// Render lays a message out as blocks, and as the text that notifications and plain clients show.
func Render(m message.Message) (text string, blocks []api.Block) {
	head := fit(maxSection, symbols[m.Tone]+" *"+m.Status+": "+escape(m.Title)+"*", escape(m.News), escape(m.Verdict))
	tail, footer := fit(maxSection, next(m), actions(m)), fit(maxField, escape(m.Footer()))
	// The verdict and the links always fit. The detail between them gets the room that is left.
	room := maxBlocks - len(head) - len(tail) - len(footer)
	add := func(text string) {
		if text != "" {
			blocks = append(blocks, api.NewSectionBlock(markdown(text), nil, nil))
		}
	}
	detail := func(lines ...string) {
		if text := fit(maxSection, lines...); len(text) <= room {
			room -= len(text)
			add(text)
		}
	}
	var evidence, items, facts []string
	for _, line := range m.Evidence {
		evidence = append(evidence, "• "+escape(line))
	}
	for _, item := range m.Items {
		items = append(items, "• "+link(item.Link, item.Text))
	}
	var fields []*api.TextBlockObject
	for _, fact := range m.Facts[:min(len(m.Facts), maxFields)] {
		field := fit(maxField, "*"+fact.Label+"*\n"+escape(fact.Value))
		fields, room = append(fields, markdown(field)), room-len(field)
		facts = append(facts, fact.Label+": "+escape(fact.Value))
	}

	add(head)
	detail(evidence...)
	detail(quote(m))
	if len(fields) > 0 {
		blocks = append(blocks, api.NewSectionBlock(nil, fields, nil))
	}
	// Signed links are long, so a digest needs more than one section.
	for some := range slices.Chunk(items, 5) {
		detail(some...)
	}
	add(tail)
	if footer != "" {
		blocks = append(blocks, api.NewContextBlock("", markdown(footer)))
	}
	return fit(maxText, slices.Concat([]string{escape(m.Subject), escape(m.News), escape(m.Verdict)},
		evidence, []string{next(m), actions(m), strings.Join(facts, " · "), quote(m)}, items)...), blocks
}

// reply is news for a thread, whose first message has the detail.
func reply(m message.Message) string {
	lines := []string{symbols[m.Tone] + " *" + escape(m.Subject) + "*", escape(m.News)}
	if m.Delivery.Reason == notify.ReasonUpdated {
		lines = append(lines, escape(m.Verdict))
	}
	return fit(maxText, append(lines, next(m), actions(m))...)
}

func quote(m message.Message) string {
	if m.Quote == "" {
		return ""
	}
	return "```" + fit(maxQuote, strings.Split(escape(m.Quote), "\n")...) + "```"
}

func next(m message.Message) string {
	if m.Next == "" {
		return ""
	}
	return "*Next:* " + escape(m.Next)
}

// actions are links, because a button needs Slack to call into the cluster.
func actions(m message.Message) string {
	var links []string
	for _, action := range m.Actions() {
		links = append(links, link(action.Link, action.Label))
	}
	if command := m.RunbookCommand(); command != "" {
		links = append(links, "Runbook: `"+escape(command)+"`")
	}
	return strings.Join(links, "  ·  ")
}

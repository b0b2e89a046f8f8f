package email

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"html/template"
	"net/mail"
	"strings"
	"time"

	gomail "github.com/wneessen/go-mail"

	"github.com/jobwatch-hpc/jobwatch/alerting/message"
)

const (
	chartName = "chart.png"
	// chartPatience is the longest that a mail waits for its chart.
	chartPatience = 2 * time.Second
)

//go:embed letter.html
var layoutSource string

var layout = template.Must(template.New("letter").Parse(layoutSource))

var colours = map[message.Tone]string{
	message.ToneCritical: "#b42318", message.ToneWarning: "#a15c07", message.ToneGood: "#067647", message.ToneNeutral: "#475467",
}

// letter builds the mail. Its Message-ID comes from the delivery, so a mailbox can drop a repeat.
func (c *Channel) letter(ctx context.Context, m message.Message, parent string) (*gomail.Msg, error) {
	to, err := mail.ParseAddress(m.Delivery.To)
	if err != nil {
		return nil, fmt.Errorf("%.80q is not a mail address", m.Delivery.To)
	}
	letter := gomail.NewMsg(gomail.WithNoDefaultUserAgent())
	letter.FromMailAddress(c.from)
	letter.ToMailAddress(to)
	letter.Subject(m.Subject)
	sum := sha256.Sum256([]byte(m.Delivery.Cluster + "\x00" + m.Delivery.ID + "\x00" + to.Address))
	letter.SetMessageIDWithValue(fmt.Sprintf("%x.jobwatch%s", sum[:12], c.from.Address[strings.LastIndex(c.from.Address, "@"):]))
	if parent != "" && parent != letter.GetMessageID() {
		letter.SetGenHeader(gomail.HeaderInReplyTo, parent)
		letter.SetGenHeader(gomail.HeaderReferences, parent)
	}
	letter.SetGenHeader("Auto-Submitted", "auto-generated")
	letter.SetGenHeader("X-Auto-Response-Suppress", "All")
	if incident := m.Delivery.Incident; incident != nil {
		letter.SetGenHeader("X-Jobwatch-Incident", incident.ID)
		letter.SetGenHeader("X-Jobwatch-Kind", string(incident.Cause.Kind))
		letter.SetGenHeader("X-Jobwatch-Severity", string(incident.Severity))
	}

	png := m.Chart(ctx, chartPatience)
	if len(png) > 0 {
		err = letter.EmbedReader(chartName, bytes.NewReader(png))
	}
	charted := len(png) > 0 && err == nil
	var html strings.Builder
	err = layout.Execute(&html, struct {
		message.Message
		Colour  string
		Charted bool
	}{m, colours[m.Tone], charted})
	letter.SetBodyString(gomail.TypeTextPlain, m.Text())
	letter.AddAlternativeString(gomail.TypeTextHTML, html.String())
	return letter, err
}

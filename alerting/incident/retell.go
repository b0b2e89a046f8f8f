package incident

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var (
	stallLength = regexp.MustCompile(` for [\d.]+ (?:s|min|h)(?: \d+ (?:s|min))?\b`)
	pastTense   = strings.NewReplacer("has made no", "made no", "has been in", "was in", "has probably hung", "probably hung", "have been spinning", "spun")
)

// retellStall gives a stall's headline the length that it has reached since it was detected.
// While it lasts, that moves in strides, because each change edits the Slack posts.
func (t *tracked) retellStall() {
	at := stallLength.FindStringIndex(t.Headline)
	if t.Kind != event.TrainingStalled || t.Onset.IsZero() || at == nil {
		return
	}
	length := t.until.Sub(t.Onset)
	if !t.Closed {
		length = length.Truncate(max(5*time.Minute, length.Truncate(time.Hour)))
	}
	if length > t.Detected.Sub(t.Onset) {
		t.Headline = t.Headline[:at[0]] + " for " + inWords(length) + t.Headline[at[1]:]
	}
	if t.Closed {
		t.Headline = pastTense.Replace(t.Headline)
	}
}

func inWords(d time.Duration) string {
	switch {
	case d < 2*time.Minute:
		return fmt.Sprintf("%.0f s", d.Seconds())
	case d < 2*time.Hour:
		return fmt.Sprintf("%.0f min", d.Minutes())
	}
	return fmt.Sprintf("%.0f h", d.Hours())
}

package message

import (
	"cmp"
	"fmt"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// maxWeeklyRows is how many causes, and how many users, a weekly mail names.
const maxWeeklyRows = 30

// weekly lists an account's losses by cause, and then by user.
func (c Composer) weekly(d notify.Delivery) Message {
	w, zone := d.Weekly, cmp.Or(c.Zone, time.Local)
	account, from, to := line(w.Account, maxName), w.From.In(zone), w.To.In(zone)
	const day = "Mon 2 Jan 15:04"
	m := Message{
		Status: "Weekly", Tone: ToneNeutral,
		Title: fmt.Sprintf("Account %s lost about %.2f GPU-hours in %s", account, w.Total.GPUHours, words.Count(w.Total.Incidents, "incident")),
		Verdict: fmt.Sprintf("These opened from %s to %s%s. A job's loss is its GPUs, times how long it was hurt, times the share wasted. Idle GPUs count, and false alarms do not.",
			from.Format(day), to.Format(day+" MST"), words.If(d.Cluster != "", " on %s", line(d.Cluster, maxName))),
		Next: fmt.Sprintf("For the same figures, a member of the account runs: jobwatch report --from %s --to %s", from.Format(time.RFC3339), to.Format(time.RFC3339)),
		Why:  because(d.Why, d.Viewer, ", which has the weekly mail turned on"),
	}
	for _, part := range []struct {
		by   string
		rows []notify.Loss
	}{{"cause", w.Causes}, {"user", w.Users}} {
		for _, row := range part.rows[:min(len(part.rows), maxWeeklyRows)] {
			m.Facts = append(m.Facts, Fact{
				words.Capital(part.by) + " " + line(row.Name, maxName), fmt.Sprintf("%.2f GPU-hours in %s", row.GPUHours, words.Count(row.Incidents, "incident")),
			})
		}
		if rest := len(part.rows) - maxWeeklyRows; rest > 0 {
			m.Facts = append(m.Facts, Fact{"And", words.Count(rest, "more "+part.by)})
		}
	}
	m.Subject = "[Weekly] " + m.Title
	return m
}

package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

func (a *app) ack() *cobra.Command {
	var note, by string
	var falseAlarm, undo bool
	cmd := online(&cobra.Command{
		Use:   "ack INCIDENT",
		Short: "Take an incident, which stops its reminders and escalation",
		Long: `Take an incident, which stops its reminders and escalation, or mark it a false alarm.
A user's mark counts for their own accounts, and an operator's for everybody.`,
		Example: `  jobwatch ack 7f3a9c21 --note "replacing the fan"
  jobwatch ack 7f3a9c21 --false-alarm --note "a planned pause"
  jobwatch ack 7f3a9c21 --false-alarm --undo`,
		Args: cobra.MatchAll(needs("one incident's id", 1, 1), func(*cobra.Command, []string) error {
			switch {
			case undo && note != "":
				return errors.New("--undo takes no --note")
			case by != "" && !undo:
				return errors.New("--by goes with --undo")
			}
			return nil
		}),
	}, func(ctx context.Context, c *connection, ids []string) (err error) {
		id, done := ids[0], "is acknowledged."
		if undo {
			_, err = call(ctx, c.UndoFalseAlarm, &v1.UndoFalseAlarmRequest{Cluster: c.cluster, Id: id, By: by})
			done = "has had its mark of a false alarm undone."
		} else if _, err = call(ctx, c.Acknowledge, &v1.AcknowledgeRequest{Cluster: c.cluster, Id: id, Note: note}); err == nil && falseAlarm {
			_, err = call(ctx, c.MarkFalseAlarm, &v1.MarkFalseAlarmRequest{Cluster: c.cluster, Id: id, Note: note})
			done += "\nIt is marked as a false alarm."
		}
		if err != nil {
			return err
		}
		fmt.Fprintf(a.stdout, "Incident %s %s\n", id, done)
		return a.showMarks(ctx, c, id)
	})
	cmd.Flags().StringVar(&note, "note", "", "`TEXT` for the others who were told")
	cmd.Flags().BoolVar(&falseAlarm, "false-alarm", false, "also record that it was no fault")
	cmd.Flags().BoolVar(&undo, "undo", false, "take back the marks of a false alarm: your accounts' or, for an operator, all")
	cmd.Flags().StringVar(&by, "by", "", "with --undo, only those that the `PERSON` made")
	return cmd
}

func (a *app) showMarks(ctx context.Context, c *connection, id string) error {
	response, err := call(ctx, c.GetIncident, &v1.GetIncidentRequest{Cluster: c.cluster, Id: id})
	if err != nil {
		return err
	}
	var view incident.Incident
	if err := json.Unmarshal([]byte(response.Incident.GetLine()), &view); err != nil {
		return err
	}
	return writeTable(a.stdout, markRows(&view))
}

// markRows lists a view's acknowledgements and false alarms, the oldest first.
func markRows(view *incident.Incident) (rows [][]string) {
	labels := map[event.Action]string{event.ActionAcknowledge: "acknowledged", event.ActionFalseAlarm: "false alarm"}
	for _, m := range view.Marks {
		whom := message.MarkedFor(view, m)
		rows = append(rows, []string{labels[m.Action], "by " + cmp.Or(m.By, "somebody") + words.If(m.Operator, ", an operator") +
			words.If(whom != "", ", for %s", whom) + ", " + stamp(m.At) + words.If(m.Note != "", ": %s", m.Note)})
	}
	return rows
}

package event

import (
	"errors"
	"fmt"
	"time"
)

// Alert is the word of a site's Alertmanager on one of its alerts.
type Alert struct {
	Name string `json:"name"`
	// ID tells apart the alerts of one name in one place, such as those for two disks.
	ID       string    `json:"id,omitempty"`
	Severity Severity  `json:"severity,omitempty"`
	Summary  string    `json:"summary,omitempty"`
	Runbook  string    `json:"runbook,omitempty"`
	Since    time.Time `json:"since,omitzero"`
	Resolved bool      `json:"resolved,omitempty"`
}

// MaxAlertBytes bounds an alert's summary, and its runbook.
const MaxAlertBytes = 400

func (e *Event) validateAlert() error {
	switch a := e.Alert; {
	case e.Node == "" || e.Job != "" || a == nil || a.Name == "":
		return errors.New(`an alert event needs "node" and an "alert" with a "name", and takes no "job"`)
	case len(a.Name) > MaxNameBytes || len(a.ID) > MaxNameBytes || len(a.Summary) > MaxAlertBytes || len(a.Runbook) > MaxAlertBytes:
		return fmt.Errorf(`an alert's "name" and "id" are at most %d bytes, and its "summary" and "runbook" %d`, MaxNameBytes, MaxAlertBytes)
	case a.Severity != "" && a.Severity.Level() == 0:
		return fmt.Errorf("severity %.40q is not info, warning or critical", a.Severity)
	case outOfRange(a.Since):
		return fmt.Errorf(`an alert's "since" is in the year %d`, a.Since.Year())
	}
	return nil
}

package notify

import "time"

// ReasonWeekly tells an account's contacts what its jobs lost in a week, in Weekly.
const ReasonWeekly Reason = "weekly"

// Weekly is what one account lost in the incidents that opened From until To.
type Weekly struct {
	Account string    `json:"account" cbor:"account"`
	From    time.Time `json:"from" cbor:"from"`
	To      time.Time `json:"to" cbor:"to"`
	Total   Loss      `json:"total" cbor:"total"`
	// Causes and Users have the most costly first.
	Causes []Loss `json:"causes" cbor:"causes"`
	Users  []Loss `json:"users" cbor:"users"`
}

// Loss is one row of a Weekly.
type Loss struct {
	Name      string  `json:"name,omitempty" cbor:"name,omitempty"`
	Incidents int     `json:"incidents" cbor:"incidents"`
	GPUHours  float64 `json:"gpu_hours" cbor:"gpu_hours"`
}

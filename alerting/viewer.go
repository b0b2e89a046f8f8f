package alerting

import "slices"

// Viewer is what a person or a channel may see.
type Viewer struct {
	Operator bool     `json:"operator,omitempty"`
	User     string   `json:"user,omitempty"`
	Accounts []string `json:"accounts,omitempty"`
	// Runs are the keys of single runs, which is all that a subscriber sees.
	Runs []string `json:"runs,omitempty"`
}

// Sees reports whether the viewer may see a run, given its key, user and account.
func (v Viewer) Sees(run, user, account string) bool {
	return v.Operator || user != "" && user == v.User ||
		account != "" && slices.Contains(v.Accounts, account) || slices.Contains(v.Runs, run)
}

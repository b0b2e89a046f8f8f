// Package auth says who a caller is: it issues, checks and revokes tokens.
// What each caller may then do is decided in package access.
package auth

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Role is a kind of credential.
type Role string

// The roles.
const (
	// RoleOperator may do everything.
	RoleOperator Role = "operator"
	// RoleUser sees and acts on their own jobs and those of their accounts.
	RoleUser Role = "user"
	// RoleNode reports one node's devices and jobs, and vouches for the owners of those jobs.
	RoleNode Role = "node"
	// RoleLogin is a node that also vouches for any user.
	RoleLogin Role = "login"
	// RoleJoin can only be traded for a node's credential.
	RoleJoin Role = "join"
	// RolePrometheus can only use the routes for remote write and for Alertmanager.
	RolePrometheus Role = "prometheus"
)

const maxAccounts = 1000

// Caller is who makes a request. The zero value may do nothing.
type Caller struct {
	Role     Role     `json:"role"`
	User     string   `json:"user,omitempty"`
	Accounts []string `json:"accounts,omitempty"`
	// Cluster confines the caller to one cluster, when it is set.
	Cluster string `json:"cluster,omitempty"`
	// Node is a node's name. It confines a user whom that node vouches for to their own jobs there.
	Node string `json:"node,omitempty"`

	// UID is set when the user was identified by the kernel, at a socket, rather than by a token.
	UID *int `json:"-"`
	// Runs are the keys of single runs that the caller may see, as the holder of a signed link does.
	Runs []string `json:"-"`
	// Link is the recipient of the signed link that the caller holds, if any.
	Link recipient.Recipient `json:"-"`
}

// Operator reports whether the caller may do everything.
func (c Caller) Operator() bool { return c.Role == RoleOperator }

// IsNode reports whether the caller is a node's agent.
func (c Caller) IsNode() bool { return c.Role == RoleNode || c.Role == RoleLogin }

// IsPerson reports whether the caller is an operator or a user.
func (c Caller) IsPerson() bool { return c.Role == RoleOperator || c.Role == RoleUser }

// Viewer is what the caller may see, leaving aside the jobs that a node holds.
func (c Caller) Viewer() incident.Viewer {
	if !c.IsPerson() || c.Node != "" {
		return incident.Viewer{}
	}
	return incident.Viewer{Operator: c.Operator(), User: c.User, Accounts: c.Accounts, Runs: c.Runs}
}

func (c Caller) String() string {
	switch {
	case c.Role == RoleLogin:
		return "login node " + c.Node
	case c.Role == RoleNode:
		return "node " + c.Node
	case len(c.Accounts) > 0:
		return fmt.Sprintf("%s %s (%s)", c.Role, c.User, strings.Join(c.Accounts, ", "))
	}
	return strings.TrimSpace(string(c.Role) + " " + c.User)
}

// Validate says why no token can stand for the caller.
func (c Caller) Validate() error {
	switch {
	case !c.IsPerson() && !c.IsNode() && c.Role != RoleJoin && c.Role != RolePrometheus:
		return fmt.Errorf("unknown role %.40q: use operator, user, node, login, join or prometheus", c.Role)
	case c.IsPerson() != (c.User != ""):
		return errors.New("the token of a user or an operator needs a user name, and no other takes one")
	case c.IsNode() != (c.Node != ""):
		return errors.New("the token of a node needs the node's name, and no other takes one")
	case c.Role != RoleUser && len(c.Accounts) > 0:
		return errors.New("only a user's token has accounts")
	case len(c.Accounts) > maxAccounts:
		return fmt.Errorf("a token has at most %d accounts", maxAccounts)
	}
	for _, name := range append([]string{c.User, c.Node, c.Cluster}, c.Accounts...) {
		if len(name) > event.MaxNameBytes || strings.ContainsFunc(name, unicode.IsControl) {
			return fmt.Errorf("a name must be at most %d bytes, with no control characters", event.MaxNameBytes)
		}
	}
	return nil
}

package event

import (
	"fmt"
	"slices"
	"time"
)

// NodeState is a node's state, in words that every scheduler maps to.
type NodeState string

// The states of a node.
const (
	NodeUp NodeState = "up"
	// NodeDrained takes no new jobs, though some may still run on it.
	NodeDrained NodeState = "drained"
	NodeDown    NodeState = "down"
	// NodeMaintenance is away by plan: in a maintenance reservation, rebooting, or powered down.
	NodeMaintenance NodeState = "maintenance"
)

// NodeStates lists every state.
func NodeStates() []NodeState { return []NodeState{NodeUp, NodeDrained, NodeDown, NodeMaintenance} }

// NodeStatus is what a scheduler says of a node.
type NodeStatus struct {
	State  NodeState `json:"state"`
	Reason string    `json:"reason,omitempty"`
	// By is who gave the reason. It is empty where the scheduler did.
	By string `json:"by,omitempty"`
	// Since is when the state began, and Booted when the node last started, if the scheduler says.
	Since  time.Time `json:"since,omitzero"`
	Booted time.Time `json:"booted,omitzero"`
	// Unresponsive marks a node that the scheduler cannot reach. It waits some minutes before it sets one down.
	Unresponsive bool `json:"unresponsive,omitempty"`
	// Off marks a node that is not meant to be running, such as a cloud node with no work.
	Off bool `json:"off,omitempty"`
}

// MaxReasonBytes bounds the reason for a node's state.
const MaxReasonBytes = 1 << 10

// Same reports whether two statuses differ in no more than their times.
func (s NodeStatus) Same(other NodeStatus) bool {
	s.Since, s.Booted = other.Since, other.Booted
	return s == other
}

// String is the state with its reason, as in "drained: bad fan".
func (s NodeStatus) String() string {
	text := string(s.State)
	if s.Unresponsive && s.State != NodeDown {
		text += ", not responding"
	}
	if s.Reason != "" {
		text += ": " + Printable(s.Reason)
	}
	return text
}

func (e *Event) validateNode() error {
	switch s := e.NodeStatus; {
	case e.Node == "" || s == nil || !slices.Contains(NodeStates(), s.State):
		return fmt.Errorf(`a node event needs "node", and a "state" out of %v`, NodeStates())
	case e.Job != "":
		return fmt.Errorf(`a node event takes no "job", but has %.40q`, e.Job)
	case len(s.Reason) > MaxReasonBytes || len(s.By) > MaxNameBytes:
		return fmt.Errorf(`a node's "reason" is at most %d bytes, and its "by" %d`, MaxReasonBytes, MaxNameBytes)
	case outOfRange(s.Since) || outOfRange(s.Booted):
		return fmt.Errorf(`a node's "since" and "booted" cannot be in the years %d and %d`, s.Since.Year(), s.Booted.Year())
	}
	return nil
}

package event

import (
	"slices"
	"time"
)

// ActionAnswer brings the Answer of the site's directory, or of the scheduler's accounting.
const ActionAnswer Action = "answer"

// Question asks for a User's mail address, or else for an Account's coordinators.
type Question struct {
	User    string `json:"user,omitempty" cbor:"user,omitempty"`
	Account string `json:"account,omitempty" cbor:"account,omitempty"`
}

// Answer is what came of a Question.
type Answer struct {
	Question
	// Values are the address, or the coordinators' names. There may be none.
	Values []string `json:"values,omitempty" cbor:"values,omitempty"`
	// Failed means that there was no answer, which says nothing of the Values.
	Failed bool `json:"failed,omitempty" cbor:"failed,omitempty"`
	// Since is when the engine first had this answer.
	Since time.Time `json:"since,omitzero" cbor:"since,omitzero"`
}

// Event is the one that brings the answer to an engine.
func (a Answer) Event(at time.Time) Event {
	return Event{Type: TypeCommand, Time: at, Source: SourceService, Command: &Command{Action: ActionAnswer, Answer: &a}}
}

// Answers are those that bear on one job.
type Answers []Answer

// To returns the answer to a question, if there is one.
func (all Answers) To(q Question) (Answer, bool) {
	for _, a := range all {
		if a.Question == q {
			return a, true
		}
	}
	return Answer{}, false
}

// Include reports whether one of them is to the same question as an answer, which may be nil.
func (all Answers) Include(answer *Answer) bool {
	return answer != nil && slices.ContainsFunc(all, func(a Answer) bool { return a.Question == answer.Question })
}

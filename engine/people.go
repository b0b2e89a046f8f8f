package engine

import (
	"maps"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// keepAnswer is how long an answer is kept after its question was last asked.
const keepAnswer = 90 * 24 * time.Hour

// book caches the answers about people, by user and by account. Each run has a copy of those that bear on it.
type book map[string]bookEntry

type bookEntry struct {
	Answer event.Answer `cbor:"answer,omitzero"`
	// Asked is when the last answer came, and Failed whether that was a failure.
	Asked  time.Time `cbor:"asked,omitzero"`
	Failed bool      `cbor:"failed,omitzero"`
}

func bookKey(q event.Question) string { return q.User + "/" + q.Account }

// LastAnswer returns the latest answer to a question, even one that failed, and when it came. The time is zero if none has.
func (e *Engine) LastAnswer(q event.Question) (event.Answer, time.Time) {
	entry := e.Book[bookKey(q)]
	entry.Answer.Failed = entry.Failed
	return entry.Answer, entry.Asked
}

// takeAnswer keeps an earlier answer in place of one that failed, so that people are still reached while the directory is down.
func (e *Engine) takeAnswer(answer event.Answer, now time.Time) {
	key := bookKey(answer.Question)
	entry, known := e.Book[key]
	old := entry.Answer
	changed := !known || !answer.Failed && (old.Failed || !slices.Equal(old.Values, answer.Values))
	if changed {
		answer.Values, answer.Since = slices.Clone(answer.Values), now
		entry.Answer = answer
	}
	if e.Book == nil {
		e.Book = book{}
	}
	entry.Asked, entry.Failed = now, answer.Failed
	e.Book[key] = entry
	if !changed {
		return
	}
	first, concerned := !known || old.Failed, map[string]bool{}
	for _, run := range e.Timeline.Runs {
		coordinators, _ := run.People.To(event.Question{Account: run.Account})
		bears := answer.User == "" && answer.Account == run.Account || answer.User != "" && (answer.User == run.User || slices.Contains(coordinators.Values, answer.User))
		// Someone who moves, or becomes a coordinator, is not told of what is over.
		if bears && (first || !run.Over()) {
			e.copyAnswers(run)
			e.noteChange(run)
			concerned[run.Key] = first
		}
	}
	e.Notifier.ReconsiderRuns(concerned, now)
	e.Notifier.Reconsider()
}

func (e *Engine) copyAnswers(run *jobs.Run) {
	if len(e.Book) > 0 {
		run.People = e.AnswersAbout(run.User, run.Account)
	}
}

// AnswersAbout returns what is known about a user, an account and that account's coordinators.
func (e *Engine) AnswersAbout(user, account string) (answers event.Answers) {
	add := func(q event.Question) []string {
		entry, known := e.Book[bookKey(q)]
		if _, added := answers.To(q); known && !added {
			answers = append(answers, entry.Answer)
		}
		return entry.Answer.Values
	}
	add(event.Question{User: user})
	for _, coordinator := range add(event.Question{Account: account}) {
		add(event.Question{User: coordinator})
	}
	return answers
}

func (b book) forget(now time.Time) {
	maps.DeleteFunc(b, func(_ string, entry bookEntry) bool {
		return !entry.Asked.IsZero() && now.Sub(entry.Asked) > keepAnswer
	})
}

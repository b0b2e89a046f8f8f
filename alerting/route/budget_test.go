package route

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestABudgetRefusesWholeRequestsAndComesBackAfterADay(t *testing.T) {
	var b Budget
	now, ann := time.Now(), Chooser{User: "ann", Job: "1", Owner: "ann"}
	spend := func(c Chooser, first, count, messages int, refusal string) {
		t.Helper()
		var addresses []string
		for n := range count {
			addresses = append(addresses, fmt.Sprint("a", first+n), fmt.Sprint("A", first+n))
		}
		if err := b.Spend(c, addresses, messages, now); (err == nil) != (refusal == "") || err != nil && !strings.Contains(err.Error(), refusal) {
			t.Errorf("%+v from %d: got %v, want %q", c, first, err, refusal)
		}
	}
	spend(ann, 0, 19, 0, "")
	spend(ann, 100, 2, 0, "20 different subscribers")
	spend(ann, 19, 1, MaxMessages, "")
	spend(ann, 0, 1, 1, "5000 messages")
	spend(Chooser{User: "bob", Job: "1", Owner: "bob"}, 100, 20, 1, "")
	for job := range 10 {
		spend(Chooser{Job: fmt.Sprint("of an operator ", job)}, 20*job, 20, 1000, "")
	}
	now = now.Add(budgetSpan)
	spend(ann, 100, 20, 1, "")
	if len(b.Spent) != 2 {
		t.Errorf("it keeps %d records", len(b.Spent))
	}
}

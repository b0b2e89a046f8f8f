package api_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/route"
)

func TestSubscribingAndUnsubscribingInTurnIsRefusedAtTheCap(t *testing.T) {
	s := newSite(t, impatient)
	ask := func(method, token, job string, n int) (code, answer string) {
		return s.post(t, "/jobwatch.v1.JobService/"+method, token, fmt.Sprintf(`{"job":%q,"recipients":[{"channel":"email","to":"s%d@example.org"}]}`, job, n))
	}
	for n := range route.MaxSubscribers {
		for _, method := range []string{"Subscribe", "Unsubscribe"} {
			if code, answer := ask(method, s.Admin, "4242", n); code != "ok" {
				t.Fatalf("%s %d: %s", method, n, answer)
			}
		}
	}
	if code, answer := ask("Subscribe", s.owner, "4242", 20); code != "invalid_argument" || !strings.Contains(answer, "20 different subscribers in a day") {
		t.Errorf("one more gave %s: %s", code, answer)
	}
	again, _ := ask("Subscribe", s.owner, "4242", 0)
	if other, _ := ask("Subscribe", s.other, "7", 20); again != "ok" || other != "ok" {
		t.Errorf("an earlier subscriber gave %s, and another job's %s", again, other)
	}
}

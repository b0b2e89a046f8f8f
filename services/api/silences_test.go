package api_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/bus/bustest"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

func TestASilenceThatCouldMuteNothingIsRefusedOrQuestioned(t *testing.T) {
	s := newSite(t, "")
	operator := s.Token(t, &v1.CreateTokenRequest{Role: "operator", User: "root"})
	from := func(d time.Duration) string {
		return fmt.Sprintf(`"node":"n01","from":%q`, time.Now().Add(d).Format(time.RFC3339))
	}
	for body, want := range map[string]string{
		`"node":"n[04-03]"`:            "not a number or a rising range",
		`"node":" , "`:                 "names no node",
		`"node":"zz[1-2],y*"`:          `"zz1"`,
		from(-time.Hour):               "ended already",
		from(2 * 366 * 24 * time.Hour): "must start within",
		from(time.Hour):                `"from"`,
	} {
		if _, answer := s.post(t, sites+"CreateSilence", operator, `{"duration":"60s",`+body+`}`); !strings.Contains(answer, want) {
			t.Errorf("%s gave %s", body, answer)
		}
	}
}

func TestAUserIsToldWhenTheyHaveNoRoomForASilence(t *testing.T) {
	s := newSite(t, "api: {patience: 1ms}")
	ask := func(token, job string) string {
		code, _ := s.post(t, sites+"CreateSilence", token, `{"duration":"600s","job":"`+job+`"}`)
		return code
	}
	bustest.Await(t, "a refusal", func() bool {
		for range 10 {
			ask(s.owner, "4242")
		}
		return ask(s.owner, "4242") == "resource_exhausted"
	})
	if _, listed := s.post(t, sites+"ListSilences", s.owner, `{}`); strings.Count(listed, `"until"`) != route.MaxSilencesOfJob {
		t.Errorf("%d silences are listed", strings.Count(listed, `"until"`))
	}
	if code := ask(s.other, "7"); code != ok {
		t.Errorf("another user's silence gave %s", code)
	}
}

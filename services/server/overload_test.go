package server

import (
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestOnlyAnEngineThatLosesGroundSheds(t *testing.T) {
	for name, c := range map[string]struct {
		lag   func(second int) int
		sheds bool
	}{
		"keeping up":          {func(int) int { return 1 }, false},
		"an hour's backlog":   {func(second int) int { return 3600 - 20*second }, false},
		"one pause":           {func(second int) int { return 60 * min(second, 1) * max(0, 2-second) }, false},
		"falling behind":      {func(second int) int { return second }, true},
		"never gaining on it": {func(int) int { return 45 }, true},
	} {
		var g governor
		shed := false
		for second := range 120 {
			g.observe(time.Unix(int64(second), 0), time.Duration(c.lag(second))*time.Second)
			shed = shed || g.shedding
		}
		g.observe(time.Unix(121, 0), 0)
		if shed != c.sheds || g.shedding {
			t.Errorf("%s: shed %v, and still shedding %v", name, shed, g.shedding)
		}
	}
}

func TestTheOperatorsHearOfSheddingOnceAndOfItsEnd(t *testing.T) {
	var g governor
	var news []event.Event
	for second := range 600 {
		shed := 0
		if second > 10 && second < 200 && second%30 == 0 {
			shed = 5
		}
		news = append(news, g.news(time.Unix(int64(second), 0), shed)...)
	}
	if len(news) != 2 || news[0].Status != event.StatusFailed || news[0].Source != event.SourceService || news[1].Status != event.StatusOK {
		t.Errorf("got %+v", news)
	}
}

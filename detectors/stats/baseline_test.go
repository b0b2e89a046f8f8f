package stats

import (
	"math"
	"testing"
	"time"
)

func TestBaselineLooksBackHalfAnHour(t *testing.T) {
	var whole, recorded Baseline
	for second := 0; second < 3*3600; second += 10 {
		now, v := InstantOf(time.Date(2026, 3, 2, 10, 0, second, 0, time.UTC)), 100+50*math.Sin(float64(second)/700)
		whole.Learn(now, v)
		if second >= 3*3600-1800 {
			recorded.Learn(now, v)
		}
	}
	if whole != recorded {
		t.Errorf("%+v differs from %+v", whole, recorded)
	}
}

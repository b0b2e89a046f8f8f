package period

import (
	"testing"
	"time"
)

func TestADateIsItsFirstMomentInTheReadersZone(t *testing.T) {
	paris, err := time.LoadLocation("Europe/Paris")
	if err != nil {
		t.Fatal(err)
	}
	now := time.Date(2026, 4, 1, 12, 0, 0, 0, paris)
	for text, want := range map[string]string{
		"2026-03-29": "2026-03-28T23:00:00Z", "2026-03-30": "2026-03-29T22:00:00Z", "2026-03-30 08:30": "2026-03-30T06:30:00Z",
		"2026-03-30T00:00:00-05:00": "2026-03-30T05:00:00Z", "1.5d": "2026-03-30T22:00:00Z",
		"2026-02-30": "", "0026-03-01": "", "yesterday": "", "-1d": "", "": "",
	} {
		if got, err := Time(text, now); (err != nil) != (want == "") || err == nil && got.UTC().Format(time.RFC3339) != want {
			t.Errorf("%q gives %s, %v", text, got, err)
		}
	}
}

func FuzzTime(f *testing.F) {
	f.Add("7d")
	f.Add("2026-03-02T10:00:00+02:00")
	now := time.Date(2026, 4, 1, 12, 0, 0, 0, time.UTC)
	f.Fuzz(func(t *testing.T, text string) {
		if got, err := Time(text, now); (err != nil) != got.IsZero() {
			t.Errorf("%q gives %s, %v", text, got, err)
		}
	})
}

func TestOneDateAtBothEndsIsThatDay(t *testing.T) {
	day := time.Date(2026, 3, 2, 0, 0, 0, 0, time.UTC)
	noon, next := day.Add(12*time.Hour), day.AddDate(0, 0, 1)
	for _, c := range [][3]time.Time{{day, day, next}, {day, next, next}, {noon, noon, noon}, {{}, day, day}, {}} {
		if got := End(c[0], c[1]); !got.Equal(c[2]) {
			t.Errorf("from %v to %v ends at %v", c[0], c[1], got)
		}
	}
}

package detectors

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// inWords writes a length of time as people say it.
func inWords(d time.Duration) string {
	switch {
	case d < 2*time.Minute:
		return secondsInWords(d.Seconds())
	case d < 3*time.Hour:
		return fmt.Sprintf("%.0f min", d.Minutes())
	}
	return fmt.Sprintf("%.1f h", d.Hours())
}

func secondsInWords(s float64) string {
	switch {
	case s >= 10:
		return fmt.Sprintf("%.0f s", s)
	case s >= 1 || s == 0:
		return figure(s) + " s"
	}
	return figure(s*1000) + " ms"
}

// figure writes a number to three significant digits, or whole.
func figure(v float64) string {
	if size := math.Abs(v); size >= 100 && size < 1e7 {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}

func percentOver(value, usual float64) string { return fmt.Sprintf("%.0f%%", 100*(value/usual-1)) }

// sentences joins those that are not empty.
func sentences(all ...string) string {
	return strings.Join(strings.Fields(strings.Join(all, " ")), " ")
}

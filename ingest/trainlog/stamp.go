package trainlog

import (
	"bytes"
	"time"
)

// stampReach is how far into a line its time may stand.
const stampReach = 120

// stamp is a line's own time. One without a date or a year still measures the time between lines.
type stamp struct {
	time           time.Time
	dated, hasYear bool
	// coarse is a time in whole seconds.
	coarse bool
	// borrowed is the time of an earlier part of the line, before a carriage return.
	borrowed bool
}

func (s stamp) found() bool { return !s.time.IsZero() }

// fits reports whether the line has the shape at i, where 9 is a digit and - is a dash, slash or point.
func fits(line []byte, i int, shape string) bool {
	for j := range len(shape) {
		c := at(line, i+j)
		want := shape[j]
		if same := c == want || want == '9' && isDigit(c) || want == '-' && (c == '/' || c == '.'); !same {
			return false
		}
	}
	return true
}

// findStamp reads the first time near the start of a line. Without a year of its own it gets the one given.
func findStamp(line []byte, zone *time.Location, year int, dates *calendars) stamp {
	for i := 0; i < stampReach; i++ {
		colon := bytes.IndexByte(line[min(i+2, len(line)):min(stampReach, len(line))], ':')
		if colon < 0 {
			break
		}
		i += colon
		if at(line, i+5) == ':' && fits(line, i, "99:99:99") {
			if s := stampAt(line, i, zone, year, dates); s.found() {
				return s
			}
		}
		if i+3 >= stampReach {
			break
		}
	}
	return stamp{}
}

func stampAt(line []byte, i int, zone *time.Location, year int, dates *calendars) stamp {
	number := func(from, digits int) int {
		n, _ := whole(line[from : from+digits])
		return int(n)
	}
	s := stamp{dated: true, coarse: true}
	month, day, d := 1, 1, i-1
	if fits(line, i-2, ", ") {
		d--
	}
	// A date with points is most often European, and a short one with dashes follows ISO.
	unordered := func(c *calendar, from, last, likely int) {
		if line[from+2] == '.' {
			likely = dayFirst
		}
		date, valid := c.read([3]int{number(from, 2), number(from+3, 2), last}, likely)
		year, month, day = date.Year(), int(date.Month()), date.Day()
		if !valid {
			month = 0
		}
	}
	switch {
	case fits(line, d-10, "9999-99-99"):
		year, month, day, s.hasYear = number(d-10, 4), number(d-5, 2), number(d-2, 2), true
	case fits(line, d-10, "99-99-9999"):
		unordered(&dates[0], d-10, number(d-4, 4), monthFirst)
		s.hasYear = true
	case fits(line, d-8, "99-99-99"):
		likely := monthFirst
		if line[d-3] == '-' {
			likely = yearFirst
		}
		unordered(&dates[1], d-8, number(d-2, 2), likely)
		s.hasYear = true
	case fits(line, d-5, "99-99"):
		unordered(&dates[2], d-5, year, monthFirst)
	case fits(line, d-4, "9999") && isLetter(at(line, d-5)):
		month, day = number(d-4, 2), number(d-2, 2)
	case fits(line, d-3, "999") && isLetter(at(line, d-4)):
		month, day = number(d-3, 1), number(d-2, 2)
	case i == 0 || i == 1 && line[0] == '[':
		s.dated = false
	default:
		return stamp{} // a duration, such as an ETA
	}
	hour, minute, second, nanos, end := number(i, 2), number(i+3, 2), number(i+6, 2), 0, i+8
	if month < 1 || month > 12 || day < 1 || day > 31 || hour > 23 || minute > 59 || second > 60 || year < 1971 || year > 2199 {
		return stamp{}
	}
	if c := at(line, end); (c == '.' || c == ',') && isDigit(at(line, end+1)) {
		s.coarse = false
		for scale := int(1e8); isDigit(at(line, end+1)); scale /= 10 {
			end++
			nanos += int(line[end]-'0') * scale
		}
		end++
	}
	var offset time.Duration
	if c := at(line, end); c == 'Z' {
		zone = time.UTC
	} else if minutes := end + 3; (c == '+' || c == '-') && (fits(line, end+1, "99:99") || fits(line, end+1, "9999")) {
		if line[minutes] == ':' {
			minutes++
		}
		zone, offset = time.UTC, time.Duration(number(end+1, 2)*60+number(minutes, 2))*time.Minute
		if c == '-' {
			offset = -offset
		}
	}
	s.time = time.Date(year, time.Month(month), day, hour, minute, second, nanos, zone).Add(-offset).UTC()
	return s
}

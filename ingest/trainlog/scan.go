package trainlog

import (
	"bytes"
	"math"
	"slices"
	"strconv"
)

// maxNameBytes is how much of the text before a number counts as its name.
const maxNameBytes = 64

// field is a number in a line, with the text since the number before it.
type field struct {
	name, number []byte
	// total is the 500 of "120/500".
	total []byte
	// unit is what follows the number, if it is a unit of time or a rate of steps.
	unit []byte
	// end is where in the line the field stops.
	end int
}

func isDigit(c byte) bool  { return c-'0' < 10 }
func isLetter(c byte) bool { return c|0x20-'a' < 26 }

// at is line[i], or zero outside the line.
func at(line []byte, i int) byte {
	if uint(i) < uint(len(line)) {
		return line[i]
	}
	return 0
}

func skipDigits(line []byte, i int) int {
	for i < len(line) && isDigit(line[i]) {
		i++
	}
	return i
}

func skipSpaces(line []byte, i int) int {
	for i < len(line) && line[i] == ' ' {
		i++
	}
	return i
}

// next moves f to the line's next field.
func (f *field) next(line []byte) bool {
	start := f.end
	for i := start; i < len(line); i++ {
		// A number comes after a separator, so that the digits of "top5" or "n07" stay in their word.
		if i > 0 && byteClasses[line[i-1]]>>1&byteClasses[line[i]]&startsNumber == 0 {
			continue
		}
		end := numberEnd(line, i)
		if end == i {
			continue
		}
		*f = field{name: line[max(start, i-maxNameBytes):i], number: line[i:end], end: end}
		f.takeSuffix(line)
		if isLetter(at(line, f.end)) && !isDigit(line[end-1]) {
			continue // "info" is not infinity
		}
		return true
	}
	return false
}

// The bit for a separator is one above that for a number's first byte, so that a pair is tested with no branch.
const startsNumber, separates = 1, 2

var byteClasses = func() (classes [256]uint8) {
	for _, c := range "0123456789+-.nNiI" {
		classes[c] = startsNumber
	}
	for _, c := range " \t:=[(\"'|,#{>" {
		classes[c] = separates
	}
	return classes
}()

// numberEnd returns the end of the number at i, or i. Dates and times of day count as one number, which cannot be parsed.
func numberEnd(line []byte, start int) int {
	i := start
	if line[i] == '-' || line[i] == '+' {
		i++
	}
	if c := at(line, i); !isDigit(c) && (c != '.' || !isDigit(at(line, i+1))) {
		if c|0x20 == 'n' && at(line, i+1)|0x20 == 'a' && at(line, i+2)|0x20 == 'n' {
			return i + 3
		}
		if c|0x20 != 'i' || at(line, i+1)|0x20 != 'n' || at(line, i+2)|0x20 != 'f' {
			return start
		}
		if bytes.HasPrefix(line[i+3:], []byte("inity")) {
			return i + 8
		}
		return i + 3
	}
	for i = skipDigits(line, i); isDigit(at(line, i+1)); i = skipDigits(line, i+1) {
		c := line[i]
		if c != '.' && c != ':' && c != '-' && (c != ',' || skipDigits(line, i+1) != i+4 || bytes.IndexByte(line[start:i], '.') >= 0) {
			break
		}
		if i-start > maxNameBytes {
			break
		}
	}
	if at(line, i)|0x20 == 'e' {
		j := i + 1
		if c := at(line, j); c == '-' || c == '+' {
			j++
		}
		if isDigit(at(line, j)) {
			return skipDigits(line, j)
		}
	}
	return i
}

// takeSuffix reads the total or the unit after the number.
func (f *field) takeSuffix(line []byte) {
	i := skipSpaces(line, f.end)
	if at(line, i) == 'o' && fits(line, i, "out of 9") {
		i += len("out ")
	}
	if at(line, i) == 'o' && fits(line, i, "of 9") {
		f.end = numberEnd(line, i+3)
		f.total = line[i+3 : f.end]
		return
	}
	if at(line, i) == '/' {
		i = skipSpaces(line, i+1)
		if at(line, i) == '?' {
			f.total, f.end = line[i:i+1], i+1
		} else if isDigit(at(line, i)) {
			f.end = numberEnd(line, i)
			if date := at(line, f.end) == '/' || fits(line, f.end, " 99:99:99") && len(f.number) == 2; !date {
				f.total = line[i:f.end]
			}
		}
		return
	}
	end := i
	for end-i < 12 && (isLetter(at(line, end)) || at(line, end) == '/') {
		end++
	}
	if c := at(line, end); end == i || c == '_' || c == '=' || c == ':' {
		return
	}
	if seconds, _, rate := parseUnit(line[i:end]); seconds > 0 || rate {
		f.unit, f.end = line[i:end], end
	}
}

// parseUnit reads "ms", "ms/step" or "it/s".
func parseUnit(unit []byte) (seconds float64, perStep, rate bool) {
	slash := slices.Index(unit, '/')
	if slash < 0 {
		return secondsIn(string(unit)), false, false
	}
	over, under := unit[:slash], unit[slash+1:]
	isStep := func(word []byte) bool {
		switch string(word) {
		case "it", "iter", "step", "steps", "batch", "batches":
			return true
		}
		return false
	}
	if !isStep(under) {
		return 0, false, isStep(over) && secondsIn(string(under)) == 1
	}
	return secondsIn(string(over)), true, false
}

func (f *field) float() (float64, bool) {
	text := f.number
	if number, ok := plainDecimal(text); ok {
		return number, true
	}
	if bytes.IndexByte(text, ',') >= 0 {
		if text[0] == '0' {
			return 0, false
		}
		text = bytes.ReplaceAll(text, []byte(","), nil)
	}
	if len(text) == 4 && text[1]|0x20 == 'n' {
		text = text[1:] // C prints "-nan"
	}
	number, err := strconv.ParseFloat(string(text), 64)
	return number, err == nil
}

// plainDecimal reads most of a log's numbers faster than strconv. With up to 15 digits, one division is exact.
func plainDecimal(text []byte) (float64, bool) {
	if len(text) > 15 {
		return 0, false
	}
	digits, decimals := 0, 0
	for i, c := range text {
		switch {
		case isDigit(c):
			digits = digits*10 + int(c-'0')
		case c == '.' && decimals == 0:
			decimals = len(text) - 1 - i
		default:
			return 0, false
		}
	}
	return float64(digits) / math.Pow10(decimals), true
}

// magnitude is what the letter of "5.2K" multiplies by.
func (f *field) magnitude(line []byte) float64 {
	switch c := at(line, f.end); {
	case f.unit != nil || isLetter(at(line, f.end+1)):
	case c|0x20 == 'k':
		return 1e3
	case c == 'M':
		return 1e6
	}
	return 1
}

// withPlainMarks replaces the wide colon and comma of Chinese and Japanese text, and the rules of a drawn table.
func withPlainMarks(line []byte) []byte {
	if at(line, 0) == "│"[0] && (bytes.HasPrefix(line, []byte("│")) || bytes.HasPrefix(line, []byte("┃"))) {
		line = bytes.ReplaceAll(bytes.ReplaceAll(line, []byte("│"), []byte("|")), []byte("┃"), []byte("|"))
	}
	if bytes.IndexByte(line, "："[0]) < 0 {
		return line
	}
	return bytes.ReplaceAll(bytes.ReplaceAll(line, []byte("："), []byte(": ")), []byte("，"), []byte(", "))
}

// barClock reads the time since a tqdm bar began, from "[1:02:03<" or "[02:03,".
func barClock(rest []byte) (seconds float64, ok bool) {
	start := bytes.IndexByte(rest[:min(len(rest), len("it ["))], '[') + 1
	for i, parts := start, 1; start > 0 && parts <= 3; parts++ {
		end := skipDigits(rest, i)
		n, ok := whole(rest[i:end])
		seconds = 60*seconds + float64(n)
		if !ok || at(rest, end) != ':' {
			return seconds, ok && parts > 1
		}
		i = end + 1
	}
	return 0, false
}

// maxStep keeps the arithmetic on steps and epochs far from overflow.
const maxStep = 1 << 50

// whole reads a count, which may be written "1,152", "1152.0" or "1e+06".
func whole(text []byte) (n int64, ok bool) {
	for i, c := range text {
		if c == ',' {
			continue
		}
		if c == '.' && skipDigits(text, i+1) == len(text) && text[len(text)-1] > '0' {
			return 0, false // a plain fraction
		}
		if c == '.' || c|0x20 == 'e' {
			number, err := strconv.ParseFloat(string(text), 64)
			return int64(number), err == nil && number <= maxStep && number == math.Trunc(number)
		}
		n = n*10 + int64(c-'0')
		if !isDigit(c) || n > maxStep {
			return 0, false
		}
	}
	return n, len(text) > 0
}

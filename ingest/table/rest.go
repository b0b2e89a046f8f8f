package table

import (
	"bytes"
	"regexp"
	"slices"
)

var (
	cellGap = regexp.MustCompile(`[,;\t|]| {2,}`)
	// figure matches a cell that is a number, a time or a job's id.
	figure = regexp.MustCompile(`^[ "]*-?\d[\d_.:+eET-]*[ "]*$`)
)

// Rest returns the lines after the last one that could be a row of figures, whatever its separator.
func Rest(text []byte) []byte {
	for end := len(text); end > 0; {
		start := bytes.LastIndexAny(text[:end], "\r\n") + 1
		cells := cellGap.Split(string(text[start:end]), -1)
		if first := slices.IndexFunc(cells, figure.MatchString); len(cells) > 1 && first >= 0 && !slices.ContainsFunc(cells[:first], isProse) {
			return text[end:]
		}
		end = start - 1
	}
	return text
}

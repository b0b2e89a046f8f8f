package table

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// ErrEmpty is what Number says of an empty cell, which is unknown and no fault.
var ErrEmpty = errors.New("the cell is empty")

// mark is a set of decimal marks.
type mark uint8

const (
	point mark = 1 << iota
	comma
)

// marks are the decimal marks that a table has shown beyond doubt.
type marks struct {
	all     mark
	columns []mark
	// decimals is the most digits after the mark in each column, without closing zeros.
	decimals []int
}

func (m *marks) learn(cells []string) {
	for i, cell := range cells {
		number, _, _ := strings.Cut(cell, " ")
		if strings.Trim(number, "0123456789.,+-eE%") == "" {
			shown, _ := decimalMark(strings.TrimSuffix(number, "%"))
			m.columns[i] |= shown
			m.all |= shown
			if at := strings.LastIndexAny(number, ".,"); at >= 0 {
				m.decimals[i] = max(m.decimals[i], len(strings.TrimRight(number[at+1:], "0")))
			}
		}
	}
}

// Number reads the cell of a column. NaN and infinities are numbers.
func (r Row) Number(column int) (float64, error) { return r.Parse(column, r.Cells[column]) }

// Decimals is the most that the column's numbers need, in the rows so far and those that are read ahead.
func (r Row) Decimals(column int) int { return r.marks.decimals[column] }

// Count reads a column of whole numbers, where "1.000" is a thousand if the table writes only decimal commas.
func (r Row) Count(column int) (float64, error) {
	text := strings.NewReplacer(" ", "", "\u00a0", "", "\u202f", "").Replace(r.Cells[column])
	if _, doubtful := decimalMark(text); doubtful && r.marks.all == comma {
		text = ungroup(text, '.')
	}
	return r.Parse(column, text)
}

// Parse reads a number out of a column, for a caller that has cut a unit off the cell.
// "1,234" is read as its column or else its table writes numbers, and is an error where neither tells.
func (r Row) Parse(column int, text string) (float64, error) {
	text = strings.Replace(strings.TrimSpace(text), "−", "-", 1)
	if text == "" {
		return 0, ErrEmpty
	}
	decimal, doubtful := decimalMark(text)
	if doubtful {
		decimal = r.marks.columns[column]
		if decimal == 0 {
			decimal = r.marks.all
		}
		if !strings.Contains(text, ",") {
			// Spreadsheets leave alone what they took for text, so only the column itself casts doubt on a point.
			decimal = point | r.marks.columns[column]&comma
		}
		if decimal != point && decimal != comma {
			return 0, fmt.Errorf("%s: %.40q is ambiguous: its mark may be a decimal or a thousands separator", r.Names[column], text)
		}
	}
	plain := text
	switch decimal {
	case comma:
		plain = strings.Replace(ungroup(text, '.'), ",", ".", 1)
	case point:
		plain = ungroup(text, ',')
	}
	number, err := strconv.ParseFloat(plain, 64)
	if err != nil {
		return 0, fmt.Errorf("%s: %.40q is not a number", r.Names[column], text)
	}
	return number, nil
}

// decimalMark says which mark a number uses. It is doubtful when a lone mark could also group thousands.
func decimalMark(text string) (decimal mark, doubtful bool) {
	last := strings.LastIndexAny(text, ".,")
	if last < 0 {
		return 0, false
	}
	own, other := point, comma
	if text[last] == ',' {
		own, other = comma, point
	}
	whole := strings.TrimLeft(text[:last], "+-")
	switch {
	case strings.IndexByte(whole, text[last]) >= 0:
		if ungroup(text, text[last]) == text {
			return 0, false
		}
		return other, false
	case len(whole) >= 1 && len(whole) <= 3 && whole[0] != '0' && threeDigits(text[last+1:]):
		return 0, true
	}
	return own, false
}

// ungroup drops the thousands separators, if they all stand where such separators do.
func ungroup(text string, separator byte) string {
	groups := strings.Split(text, string(separator))
	for _, group := range groups[1:] {
		if end := strings.IndexAny(group, ".,"); end >= 0 {
			group = group[:end]
		}
		if !threeDigits(group) {
			return text
		}
	}
	return strings.Join(groups, "")
}

func threeDigits(s string) bool { return len(s) == 3 && strings.Trim(s, "0123456789") == "" }

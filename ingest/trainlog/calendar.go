package trainlog

import "time"

// A date such as 03/04/25 can be written in three orders. Each lists where its year, month and day stand.
var dateOrders = [...][3]int{{2, 0, 1}, {2, 1, 0}, {0, 1, 2}}

const monthFirst, dayFirst, yearFirst = 0, 1, 2

// calendar reads the dates of a log that does not say in which order it writes them. The order is the
// one in which the date moves least when it changes, since it changes at midnight.
type calendar struct {
	ruledOut [len(dateOrders)]bool
	fields   [3]int
	date     time.Time
}

func dateIn(order int, fields [3]int) (date time.Time, valid bool) {
	at := dateOrders[order]
	year, month, day := fields[at[0]], fields[at[1]], fields[at[2]]
	if order == yearFirst && fields[2] >= 100 {
		return date, false
	}
	if year < 100 {
		year += 2000
	}
	date = time.Date(year, time.Month(month), day, 0, 0, 0, 0, time.UTC)
	return date, int(date.Month()) == month && date.Day() == day
}

// read returns the date, or false if it is none in any order. If a first guess proves wrong, later dates
// go on from it, so that time does not jump.
func (c *calendar) read(fields [3]int, likely int) (time.Time, bool) {
	if fields == c.fields {
		return c.date, !c.date.IsZero()
	}
	if move, known := c.move(fields); known {
		c.fields, c.date = fields, c.date.Add(move)
		return c.date, true
	}
	for _, ruledOut := range []bool{false, true} {
		for _, order := range [...]int{likely, monthFirst, dayFirst, yearFirst} {
			if date, valid := dateIn(order, fields); valid && c.ruledOut[order] == ruledOut {
				c.fields, c.date = fields, date
				return date, true
			}
		}
	}
	return time.Time{}, false
}

// move is the least that the date can have moved. It rules out the orders in which it has moved further.
func (c *calendar) move(fields [3]int) (least time.Duration, known bool) {
	var moves [len(dateOrders)]time.Duration
	for order := range dateOrders {
		before, wasValid := dateIn(order, c.fields)
		now, valid := dateIn(order, fields)
		if !valid || !wasValid || c.ruledOut[order] {
			continue
		}
		moves[order] = now.Sub(before)
		if !known || moves[order].Abs() < least.Abs() {
			least, known = moves[order], true
		}
	}
	for order, move := range moves {
		c.ruledOut[order] = c.ruledOut[order] || known && move != least
	}
	return least, known
}

// calendars has one for dates with a year of four digits, one for two and one for none.
type calendars [3]calendar

// forgetDates keeps only what has been learned of the order.
func (all *calendars) forgetDates() {
	for i, c := range all {
		all[i] = calendar{ruledOut: c.ruledOut}
	}
}

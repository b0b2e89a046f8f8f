// Package table streams CSV as people save it: separated by commas, semicolons or tabs, under
// title rows or a "sep=" line, with empty rows, padding, any letter case and decimal commas.
package table

import (
	"bufio"
	"bytes"
	"io"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest"
)

const (
	separators = ",;\t"
	// maxTitleRows is how many rows may stand above the header.
	maxTitleRows = 50
	// maxCellLines is how many lines a quoted cell may span before its quote counts as unclosed.
	maxCellLines = 20
	// lookahead is how many rows are held back to learn how the file writes numbers.
	lookahead = 100
)

// IsHeader tells a reader's header from a title row. It is given names as Row.Names has them.
type IsHeader func(names []string) bool

// Row is one record. It may be kept.
type Row struct {
	Line int
	// Names are the header's cells in lower case, with single spaces. The rows under one header share them.
	Names []string
	// Cells are trimmed, and as many as Names.
	Cells []string

	marks *marks
}

// Get returns the cell under a name, or "" when there is no such column.
func (r Row) Get(name string) string {
	if i := slices.Index(r.Names, name); i >= 0 {
		return r.Cells[i]
	}
	return ""
}

// Recognise reports whether a file that starts with head has the header, and rows under it.
func Recognise(head []byte, isHeader IsHeader) bool {
	var names []string
	var separator byte
	titles, rows, others := 0, 0, 0
	for line := range bytes.Lines(bytes.ReplaceAll(head, []byte("\r"), []byte("\n"))) {
		if len(bytes.Trim(line, separators+" \r\n")) == 0 {
			continue
		}
		if found, with := header(string(line), isHeader); found != nil {
			names, separator = found, with
			continue
		}
		switch cells, _ := split(string(line), separator); {
		case names == nil:
			titles++
		case len(cells) >= len(names) && !isProse(cells[0]):
			rows++
		case line[0] != '#':
			others++
		}
		if titles > maxTitleRows || rows+others >= 2*lookahead {
			break
		}
	}
	// One line of a log can look like a header, and a job can print a small table among its lines.
	return names != nil && (rows > 0 && 2*rows >= others || titles+others == 0)
}

// isProse reports whether a first cell is the start of a sentence or of a logger's line.
func isProse(cell string) bool { return strings.Count(cell, " ") > 5 || strings.Contains(cell, ": ") }

// Read calls each with every row under the header. A row that does not fit is a problem, and is left out.
// The header may come again, changed or not, as it does in files that were joined.
func Read(r io.Reader, file ingest.File, sink ingest.Sink, isHeader IsHeader, each func(Row)) error {
	t := reader{file: file, sink: sink, isHeader: isHeader, each: each}
	err := ingest.Lines(newlines{bufio.NewReader(r)}, file, sink, func(number int, text []byte) { t.take(line{number, string(text)}) })
	for len(t.open) > 0 {
		t.abandonQuote()
	}
	t.release()
	if err == nil && t.names == nil {
		return file.Errorf(0, "no header row was found")
	}
	return err
}

// newlines turns a carriage return that ends a line by itself, as in Excel's "CSV (Macintosh)", into a line feed.
type newlines struct{ source *bufio.Reader }

func (n newlines) Read(p []byte) (int, error) {
	size, err := n.source.Read(p)
	for i := 0; i < size; i++ {
		if p[i] != '\r' {
			continue
		}
		next := p[i+1 : size]
		if len(next) == 0 && err == nil {
			next, err = n.source.Peek(1)
		}
		if len(next) == 0 || next[0] != '\n' {
			p[i] = '\n'
		}
	}
	return size, err
}

type line struct {
	number int
	text   string
}

type reader struct {
	file     ingest.File
	sink     ingest.Sink
	isHeader IsHeader
	each     func(Row)

	names     []string
	separator byte
	marks     *marks
	open      []line // the lines of a row whose quote has not closed yet
	held      []Row
	rows      int
}

func (t *reader) take(l line) {
	if len(t.open) == 0 && t.takeHeader(l) || t.names == nil {
		return
	}
	t.open = append(t.open, l)
	text := t.open[0].text
	for _, more := range t.open[1:] {
		text += "\n" + more.text
	}
	cells, closed := split(text, t.separator)
	switch {
	case closed && (len(t.open) == 1 || len(cells) == len(t.names)):
		number := t.open[0].number
		t.open = t.open[:0]
		t.takeRow(number, cells)
	case closed || len(t.open) > maxCellLines:
		t.abandonQuote()
	}
}

func (t *reader) takeHeader(l line) bool {
	// Only the first header is looked for in a line that starts like data.
	if text := strings.TrimLeft(l.text, `" `); t.names != nil && (text == "" || text[0] >= '0' && text[0] <= '9') {
		return false
	}
	names, separator := header(l.text, t.isHeader)
	if names == nil {
		return false
	}
	if separator != t.separator || !slices.Equal(names, t.names) {
		t.release()
		t.names, t.separator, t.rows = names, separator, 0
		t.marks = &marks{columns: make([]mark, len(names)), decimals: make([]int, len(names))}
	}
	return true
}

// abandonQuote gives up the row whose quote never closed, and reads the lines that it swallowed.
func (t *reader) abandonQuote() {
	swallowed := t.open
	t.open = nil
	t.sink.Problem(t.file.Errorf(swallowed[0].number, "a quote is not closed"))
	for _, l := range swallowed[1:] {
		t.take(l)
	}
}

func (t *reader) takeRow(number int, cells []string) {
	filled := func(cell string) bool { return cell != "" }
	if !slices.ContainsFunc(cells, filled) || strings.HasPrefix(cells[0], "#") || strings.HasPrefix(cells[0], "sep=") {
		return
	}
	if len(cells) < len(t.names) || slices.ContainsFunc(cells[len(t.names):], filled) {
		t.sink.Problem(t.file.Errorf(number, "the row has %d cells, and the header has %d", len(cells), len(t.names)))
		return
	}
	row := Row{Line: number, Names: t.names, Cells: cells[:len(t.names)], marks: t.marks}
	t.marks.learn(row.Cells)
	t.held = append(t.held, row)
	t.rows++
	if t.rows >= lookahead {
		t.release()
	}
}

func (t *reader) release() {
	for _, row := range t.held {
		t.each(row)
	}
	t.held = t.held[:0]
}

// header tries each separator, and takes the one that makes the most columns of a header.
func header(text string, isHeader IsHeader) (best []string, separator byte) {
	text = strings.TrimPrefix(text, "\ufeff")
	for _, candidate := range []byte(separators) {
		if strings.IndexByte(text, candidate) < 0 && candidate != ',' {
			continue
		}
		names, _ := split(text, candidate)
		for i, name := range names {
			names[i] = strings.ToLower(strings.Join(strings.Fields(name), " "))
		}
		for len(names) > 0 && names[len(names)-1] == "" {
			names = names[:len(names)-1]
		}
		if len(names) > len(best) && isHeader(names) {
			best, separator = names, candidate
		}
	}
	return best, separator
}

// split cuts a row into trimmed cells. Unlike encoding/csv it allows padding around quotes,
// and tells of an open quote without consuming the rows after it.
func split(text string, separator byte) (cells []string, closed bool) {
	for more := true; more; {
		var quoted, rest string
		if body, ok := strings.CutPrefix(strings.TrimLeft(text, " "), `"`); ok {
			end := closingQuote(body)
			if end < 0 {
				return cells, false
			}
			quoted, text = strings.ReplaceAll(body[:end], `""`, `"`), body[end+1:]
		}
		rest, text, more = strings.Cut(text, string(separator))
		cells = append(cells, strings.TrimSpace(quoted+rest))
	}
	return cells, true
}

func closingQuote(body string) int {
	for i := 0; i < len(body); i++ {
		if body[i] != '"' {
			continue
		}
		if !strings.HasPrefix(body[i:], `""`) {
			return i
		}
		i++
	}
	return -1
}

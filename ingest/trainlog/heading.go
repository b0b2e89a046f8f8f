package trainlog

import (
	"bytes"
	"regexp"
	"strings"
)

// maxHeadingBytes is the longest line that is taken for a heading.
const maxHeadingBytes = 400

// headings are the lines without a number that say what the lines below them mean.
type headings struct {
	// names are those of a table's columns.
	names  []string
	named  []byte
	commas bool
	// validation says that the lines stand under a title such as "Validation:", and titleAbove that the last line was it.
	validation, titleAbove bool
}

var (
	wideGap    = regexp.MustCompile(`\s*[|\t,]\s*| {2,}`)
	yoloLosses = regexp.MustCompile(`\b(box|obj|cls|total)\b`)
)

var (
	lesserLosses = anyOf("Cost", "cost", "MSE", "mse", "NLL", "nll")
	// yoloColumns are for rows whose header went to the job's other output.
	yoloColumns = []string{"Epoch", "GPU_mem", "box_loss"}
)

// startsHeader reports whether a line begins as "Epoch", "Step" and "Iter" do.
func startsHeader(line []byte) bool {
	return len(line) > 4 && (bytes.EqualFold(line[:4], []byte("epoc")) || bytes.EqualFold(line[:4], []byte("step")) || bytes.EqualFold(line[:4], []byte("iter")))
}

// isYOLORow knows the row by its start, as in "  3/100  2.4G  ".
func isYOLORow(line []byte) bool {
	slash := skipDigits(line, skipSpaces(line, 0))
	if at(line, slash) != '/' || at(line, 0) != ' ' {
		return false
	}
	memory := skipSpaces(line, skipDigits(line, slash+1))
	return isDigit(at(line, memory)) && bytes.HasPrefix(line[numberEnd(line, memory):], []byte("G  "))
}

// learn reads a line that has no number.
func (h *headings) learn(s Settings, line []byte) {
	line = bytes.Trim(line, " \t|")
	switch {
	case len(line) > maxHeadingBytes:
	case bytes.HasSuffix(line, []byte(":")):
		words := wordsOf(clauseOf(string(line)))
		h.validation = anyIn(validationWords, words) && len(without(validationWords+"results metrics stats set phase summary ", words)) == 0
		h.titleAbove = true
	case bytes.Contains(line, []byte("gpu_mem  ")):
		// YOLOv5 and v7 leave the word out.
		h.learn(s, yoloLosses.ReplaceAll(bytes.Replace(line, []byte("gpu_mem"), []byte("memory"), 1), []byte("${1}_loss")))
	case bytes.Contains(line, []byte("oss")) || bytes.Contains(line, []byte("OSS")) || startsHeader(line) && lesserLosses.in(line):
		for _, names := range [][]string{wideGap.Split(string(line), -1), strings.Fields(string(line))} {
			if len(names) < 2 {
				continue
			}
			// Rows are known by the counter that they start with.
			if role := interpret(s, names[0]).role; (role == roleStep || role == roleEpoch) && s.namesTable(strings.Split(strings.ToLower(strings.Join(names, "\n")), "\n")) {
				h.names, h.commas = names, bytes.Contains(line, []byte(","))
				return
			}
		}
	}
}

// underValidation reports whether the line is the first below a validation's title, or is indented under it.
func (h *headings) underValidation(line []byte) bool {
	h.validation = h.validation && (h.titleAbove || indented(line))
	h.titleAbove = false
	return h.validation
}

func indented(line []byte) bool { return at(line, 0) == ' ' || at(line, 0) == '\t' }

// name writes each column's name before its cell, if the line is a row of the table. What follows the cells stays.
func (h *headings) name(line []byte) []byte {
	names := h.names
	if names == nil {
		if !isYOLORow(line) {
			return line
		}
		names = yoloColumns
	}
	gaps := " \t|"
	if h.commas {
		gaps = " ,"
	}
	h.named = h.named[:0]
	rest, words := line, 0
	for column, name := range names {
		rest = bytes.TrimLeft(rest, gaps)
		end := bytes.IndexAny(rest, gaps)
		if end < 0 {
			end = len(rest)
		}
		if end == 0 || numberEnd(rest, 0) == 0 && (column == 0 || rest[0] != '[') {
			words++
			if end == 0 || column == 0 || words > len(names)/3 {
				return line
			}
		}
		h.named = append(append(append(append(h.named, name...), '='), rest[:end]...), " | "...)
		rest = rest[end:]
	}
	h.named = append(h.named, rest...)
	return h.named
}

package trainlog

import (
	"bytes"
	"io"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Of an enormous line, only the start and the end are read: a scheduler's last word is glued to the end.
const (
	headBytes = 16 << 10
	tailBytes = 1 << 10
)

// stream cuts one output into lines. A carriage return ends a line too, but keeps its prefix in force.
type stream struct {
	log     *Log
	partial []byte
	// peeked says that Flush has read the partial line as it stands.
	peeked bool
	plain  []byte
	prefix prefix
	// lead is the start of the line before its first carriage return, where a collector puts the time.
	lead    []byte
	redrawn bool
}

// prefix is what a launcher puts before a line.
type prefix struct {
	rank int
	// label marks a rank that is only srun's "12: ", which a user's own counter can look like.
	label bool
	// global marks PyTorch's own "[rank12]:". The others may count tasks, or one node's ranks.
	global bool
}

// Stream returns a writer for one of the run's outputs. Write never fails, and Close reads a last unfinished line.
func (l *Log) Stream() io.WriteCloser {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := &stream{log: l, prefix: prefix{rank: noRank}}
	l.streams[s] = true
	l.outputs++
	return s
}

func (s *stream) Write(p []byte) (int, error) {
	s.log.mu.Lock()
	defer s.log.mu.Unlock()
	// One search of all that is written is much faster than one of each line.
	clean := !hasCodes(p) && schedulerStart(p) < 0
	for line := range bytes.Lines(p) {
		for len(line) > 0 {
			end := bytes.IndexByte(line, '\r')
			if end < 0 && line[len(line)-1] != '\n' {
				s.keep(line)
				break
			}
			if end < 0 {
				end = len(line) - 1
			}
			text := line[:end]
			if len(s.partial) > 0 || end > headBytes {
				s.keep(text)
				text = s.partial
			}
			s.take(text, clean && len(s.partial) == 0, false)
			s.partial = s.partial[:0]
			if line[end] == '\n' {
				s.prefix, s.lead, s.redrawn = prefix{rank: noRank}, s.lead[:0], false
			} else if !s.redrawn {
				s.lead, s.redrawn = append(s.lead, text[:min(len(text), stampReach)]...), true
			}
			line = line[end+1:]
		}
	}
	return len(p), nil
}

func (s *stream) keep(p []byte) {
	s.peeked = false
	room := max(0, min(len(p), headBytes-len(s.partial)))
	s.partial = append(s.partial, p[:room]...)
	s.partial = append(s.partial, p[max(room, len(p)-tailBytes):]...)
	if over := len(s.partial) - headBytes - tailBytes; over > 0 {
		s.partial = append(s.partial[:headBytes], s.partial[headBytes+over:]...)
	}
}

func (s *stream) Close() error {
	s.log.mu.Lock()
	defer s.log.mu.Unlock()
	s.take(s.partial, false, false)
	s.partial = nil
	delete(s.log.streams, s)
	s.log.series.release()
	s.log.releaseMetrics()
	s.log.closeErrors()
	return nil
}

// peek reads a progress bar that is complete but for its line ending, which comes only with the next redraw.
func (s *stream) peek() {
	if !s.peeked && bytes.HasSuffix(bytes.TrimRight(s.partial, " "), []byte("]")) {
		s.take(s.partial, false, true)
	}
	// A debugger's prompt gets no line ending either.
	if bytes.HasSuffix(s.partial, []byte("(Pdb) ")) || bytes.HasSuffix(s.partial, []byte("ipdb> ")) {
		s.log.enter(event.PhaseWaiting)
	}
	s.peeked = true
}

func hasCodes(text []byte) bool {
	return bytes.IndexByte(text, 0x1b) >= 0 || bytes.IndexByte(text, '\b') >= 0
}

// take reads a line. A clean one is known to hold no terminal's codes and no scheduler's message.
func (s *stream) take(text []byte, clean, onlyBar bool) {
	if !clean && hasCodes(text) || at(text, 0) == 0 {
		s.plain = appendPlain(s.plain[:0], text)
		text = s.plain
	}
	text = s.prefix.cut(text)
	if len(text) == 0 {
		return
	}
	// A bar leaves its line open, so the next message is glued to it.
	if end := barEnd(text); end > 0 && end < len(text) {
		s.log.takeLine(line{text[:end], s.lead, s.prefix}, onlyBar)
		text = s.prefix.cut(text[end:])
	}
	if !clean {
		if start := schedulerStart(text); start > 0 {
			s.log.takeLine(line{text[:start], s.lead, s.prefix}, onlyBar)
			text = text[start:]
		}
	}
	s.log.takeLine(line{text, s.lead, s.prefix}, onlyBar)
}

// line is a line without its launcher's prefix.
type line struct {
	text, lead []byte
	prefix
}

// barEnd returns where a tqdm bar ends, or zero.
func barEnd(text []byte) int {
	if bytes.IndexByte(text, ']') < 0 {
		return 0
	}
	start := bytes.Index(text, []byte("%|"))
	if start < 0 {
		start = bytes.Index(text, []byte("/s]")) // a bar without a total has no percentage
	}
	if start < 0 {
		return 0
	}
	if end := bytes.IndexByte(text[start:], ']'); end > 0 {
		return start + end + 1
	}
	return 0
}

// cut drops the prefixes of srun ("12: "), torchrun ("[rank12]:", "[default4]:") and mpirun ("[1,12]<stdout>:").
func (p *prefix) cut(text []byte) []byte {
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	digits := func(from int, then string) (rank, end int) {
		end = skipDigits(text, from)
		n, ok := whole(text[from:end])
		if !ok || n > event.MaxRank || !bytes.HasPrefix(text[end:], []byte(then)) {
			return 0, 0
		}
		return int(n), end + len(then)
	}
	if rank, end := digits(skipSpaces(text, 0), ": "); end > 0 {
		*p, text = prefix{rank: rank, label: true}, text[end:]
	}
	if at(text, 0) != '[' {
		return text
	}
	for _, tag := range [...]struct{ open, shut string }{{"[1,", "]<stdout>:"}, {"[1,", "]<stderr>:"}, {"[default", "]:"}, {"[rank", "]:"}, {"[rank", "]:"}} {
		if !bytes.HasPrefix(text, []byte(tag.open)) {
			continue
		}
		if rank, end := digits(len(tag.open), tag.shut); end > 0 {
			*p, text = prefix{rank: rank, global: tag.open == "[rank"}, text[end:]
			if at(text, 0) == ' ' && at(text, 1) != ' ' {
				text = text[1:]
			}
		}
	}
	return text
}

// appendPlain drops colour and cursor codes, backspaces, and the zeros that NFS shows for data still on its way.
func appendPlain(plain, text []byte) []byte {
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == 0x1b && at(text, i+1) == '[':
			for i += 2; i < len(text) && text[i] < '@'; {
				i++
			}
		case c != 0x1b && c != '\b' && c != 0:
			plain = append(plain, c)
		}
	}
	return plain
}

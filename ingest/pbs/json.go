package pbs

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
)

const (
	maxDepth = 16
	// lookAhead bounds the text that decides whether a quote ends its string.
	lookAhead = 512
)

var (
	documentStart = regexp.MustCompile(`(?m)^\s*\{\s*"`)
	// afterValue is what follows a string's real end: closing braces, and then the next key.
	afterValue = regexp.MustCompile(`^[\s},]*,\s*"[^"\s]+"\s*:|^\s*\n\s*\}[\s}]*"[^"\s]+"\s*:`)
	// afterBackslash is stricter, because a quote after a backslash is usually escaped.
	afterBackslash = regexp.MustCompile(`^(\r?\n[\s}]*)?,\r?\n *"[^"\s]+":`)
	errCutShort    = errors.New("the JSON is cut short")
)

// scanner reads PBS's JSON, which is often invalid: a user's value can be a bare 005,
// or hold unknown escapes, quotes and line breaks. Every value is taken as text.
type scanner struct {
	rest []byte
	line int
	// valid is set if the document is valid JSON, so that no string's end has to be guessed.
	valid bool

	// list is the key under which the entries are.
	list string
	// keys lead to the object being read.
	keys    []string
	top     entry
	job     *entry
	entries []*entry
}

// readJSON returns the jobs that it could read, and an error if there may be more.
func readJSON(r io.Reader, file ingest.File) (scheduler.Listing, error) {
	s, err := scan(r, file, "Jobs")
	return scheduler.Listing{Jobs: jobs(s.entries, file), Time: s.top.time(time.UTC, "timestamp")}, err
}

// scan reads the entries under one of the document's keys.
func scan(r io.Reader, file ingest.File, list string) (*scanner, error) {
	document, err := ingest.Document(r, file)
	if err != nil {
		return &scanner{}, err
	}
	start := documentStart.FindIndex(document)
	if start == nil {
		return &scanner{}, file.Errorf(0, "there is no JSON")
	}
	s := &scanner{list: list, rest: document[:bytes.LastIndexByte(document, '}')+1], line: 1, top: entry{attributes: map[string]string{}}}
	s.skip(min(start[0], len(s.rest)))
	s.valid = json.Valid(s.rest)
	if err = s.document(); err != nil {
		err = file.Errorf(s.line, "%w", err)
	}
	return s, err
}

func (s *scanner) skip(n int) []byte {
	skipped := s.rest[:n]
	s.rest, s.line = s.rest[n:], s.line+bytes.Count(skipped, []byte("\n"))
	return skipped
}

// peek passes over the bytes in blanks, and returns the next, or zero at the end.
func (s *scanner) peek(blanks string) byte {
	s.skip(len(s.rest) - len(bytes.TrimLeft(s.rest, blanks)))
	if len(s.rest) == 0 {
		return 0
	}
	return s.rest[0]
}

func (s *scanner) document() error {
	if s.peek(" \t\r\n") != '{' {
		return errCutShort
	}
	s.skip(1)
	for {
		switch s.peek(" \t\r\n,") {
		case 0:
			return errCutShort
		case '}':
			s.skip(1)
			if len(s.keys) == 0 {
				return nil
			}
			s.keys = s.keys[:len(s.keys)-1]
			if len(s.keys) == 1 && s.job != nil {
				s.entries, s.job = append(s.entries, s.job), nil
			}
		case '"':
			if err := s.member(); err != nil {
				return err
			}
		default:
			return errors.New("the JSON cannot be repaired here: save plain qstat -f instead")
		}
	}
}

func (s *scanner) member() error {
	key := s.text(true)
	var value string
	switch s.peek(" \t\r\n:") {
	case 0:
		return errCutShort
	case '{':
		s.skip(1)
		return s.open(key)
	case '"':
		value = s.text(s.valid)
	case '[':
		list := json.NewDecoder(bytes.NewReader(s.rest))
		if err := list.Decode(new(json.RawMessage)); err != nil {
			return err
		}
		// Only a node's jobs are read from a list, to tell whether it has any.
		if items := s.skip(int(list.InputOffset())); key == "jobs" {
			value = string(bytes.Trim(items, "[]"))
		}
	default:
		value = string(s.skip(max(0, bytes.IndexAny(s.rest, ",}\n"))))
	}
	if len(s.keys) == 0 {
		s.top.set(key, value)
	} else if s.job != nil && len(s.keys) <= 3 && value != "null" {
		s.job.set(strings.Join(append(s.keys[2:len(s.keys):len(s.keys)], key), "."), value)
	}
	return nil
}

func (s *scanner) open(key string) error {
	inJobs := len(s.keys) == 1 && s.keys[0] == s.list
	switch {
	case len(s.keys) >= maxDepth:
		return errors.New("the JSON is nested too deeply")
	case inJobs && key == "Jobs":
		return nil // Some releases open the list again for each job.
	case inJobs:
		s.job = &entry{id: key, line: s.line, attributes: map[string]string{}}
	}
	s.keys = append(s.keys, key[:min(len(key), lookAhead)])
	return nil
}

// text reads a string. In an invalid document, it ends at the first quote that is followed by what looks like JSON structure.
func (s *scanner) text(wellFormed bool) string {
	escaped := false
	for i := 1; i < len(s.rest); i++ {
		if s.rest[i] == '"' && endsString(s.rest[i+1:], escaped, wellFormed) {
			quoted := s.skip(i + 1)
			var text string
			if !bytes.Contains(quoted, []byte(`\`)) || json.Unmarshal(quoted, &text) != nil {
				text = string(quoted[1:i])
			}
			return text
		}
		escaped = !escaped && s.rest[i] == '\\'
	}
	s.skip(len(s.rest))
	return ""
}

func endsString(after []byte, escaped, wellFormed bool) bool {
	ahead := after[:min(len(after), lookAhead)]
	switch {
	case wellFormed:
		return !escaped
	case len(ahead) == len(after) && len(bytes.Trim(ahead, "}, \t\r\n")) == 0:
		return true
	case escaped:
		return afterBackslash.Match(ahead)
	}
	return afterValue.Match(ahead)
}

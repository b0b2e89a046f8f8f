package main

import (
	"fmt"
	"io"
	"sync"
	"unicode/utf8"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// terminal is where every command writes. It spells out unprintable characters as \u202e, which in JSON is the
// same character, so that no command can pass a user's escape codes on by mistake.
type terminal struct {
	// raw is for what must pass untouched: a wrapped command's output, and a recording.
	raw io.Writer

	mu sync.Mutex
	// begun is the start of a character that the next write will finish.
	begun []byte
}

func (t *terminal) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	text := append(t.begun, p...)
	shown := make([]byte, 0, len(text))
	for len(text) > 0 && utf8.FullRune(text) {
		r, size := utf8.DecodeRune(text)
		if text = text[size:]; r != '\n' && r != '\t' && event.Unprintable(r) {
			shown = fmt.Appendf(shown, `\u%04x`, r)
		} else {
			shown = utf8.AppendRune(shown, r)
		}
	}
	t.begun = append([]byte(nil), text...)
	if _, err := t.raw.Write(shown); err != nil {
		return 0, err
	}
	return len(p), nil
}

// untouched returns the stream behind a terminal.
func untouched(w io.Writer) io.Writer {
	if t, ok := w.(*terminal); ok {
		return t.raw
	}
	return w
}

package wrap

import (
	"bytes"
	"io"
	"sync"

	"golang.org/x/sys/unix"
)

// console is standard error, which the command's output shares with jobwatch's messages.
type console struct {
	to io.Writer

	mu sync.Mutex
	// midLine is set after output that no newline has ended, such as a progress bar or a prompt.
	midLine bool
}

// Write passes the command's output on unchanged.
func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.write(p)
}

func (c *console) write(p []byte) (int, error) {
	n, err := c.to.Write(p)
	if n > 0 {
		c.midLine = p[n-1] != '\n'
	}
	return n, err
}

// messages starts each write to a console on a line of its own.
type messages struct{ console *console }

func (m messages) Write(message []byte) (int, error) {
	c, text := m.console, message
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.midLine {
		text = append([]byte{'\n'}, text...)
	}
	// A terminal that the command has made raw no longer returns the carriage itself.
	const returns = unix.OPOST | unix.ONLCR
	if modes := modesOf(c.to); modes != nil && modes.Oflag&returns != returns {
		text = bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))
	}
	if _, err := c.write(text); err != nil {
		return 0, err
	}
	return len(message), nil
}

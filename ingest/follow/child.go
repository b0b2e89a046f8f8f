package follow

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"

	"github.com/jobwatch-hpc/jobwatch/internal/asuser"
)

const (
	childVariable = "JOBWATCH_LOG_READER"
	// maxMessageBytes bounds what is taken from a child, which its user can tamper with.
	maxMessageBytes = 2 * (readBytes + maxFiles*historyBytes)
)

// message is one line of JSON between a follower and its child. An answer repeats its request's ID.
type message struct {
	ID      uint64
	Request *request `json:",omitempty"`
	Answer  answer   `json:",omitzero"`
}

// queued is how many messages may wait to be sent.
const queued = 64

// send writes messages until w fails or stop is closed. Those that wait together go in one write.
func send(w io.Writer, messages <-chan message, stop <-chan struct{}) {
	buffered := bufio.NewWriterSize(w, 16<<10)
	for out := json.NewEncoder(buffered); ; {
		select {
		case m := <-messages:
			if out.Encode(&m) != nil {
				return
			}
			if len(messages) == 0 {
				runtime.Gosched() // The user's other jobs are read at the same moment.
			}
			if len(messages) == 0 && buffered.Flush() != nil {
				return
			}
		case <-stop:
			return
		}
	}
}

// RunIfChild must come first in main. In a process that a Follower started to read one user's logs,
// it does that and exits. In any other it returns at once.
func RunIfChild() {
	if os.Getenv(childVariable) == "" {
		return
	}
	replies := make(chan message, queued)
	go func() {
		send(os.Stdout, replies, nil)
		os.Exit(1)
	}()
	receive(os.Stdin, func(m message) {
		if m.Request != nil {
			// A read that hangs on one mount must not hold up the user's other jobs.
			go func() { replies <- message{ID: m.ID, Answer: serve(*m.Request)} }()
		}
	})
	os.Exit(0)
}

// receive passes on messages until r ends or holds something else.
func receive(r io.Reader, each func(message)) {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxMessageBytes)
	for lines.Scan() {
		var m message
		if json.Unmarshal(lines.Bytes(), &m) != nil {
			return
		}
		each(m)
	}
}

// child is a process that reads files as one user.
type child struct {
	process *os.Process
	// gone is closed when the child's output has ended.
	gone chan struct{}

	requests chan message
	input    io.WriteCloser

	mu      sync.Mutex
	lastID  uint64
	waiting map[uint64]chan answer
}

func startChild(who *syscall.Credential) (*child, error) {
	path, err := executable()
	if err != nil {
		return nil, err
	}
	// The user can read the child's environment, so it gets none of ours.
	command := &exec.Cmd{
		Path: path, Args: []string{"jobwatch-log-reader"}, Env: []string{childVariable + "=1", "GOMAXPROCS=1"}, Dir: "/",
		SysProcAttr: &syscall.SysProcAttr{Credential: who, Setsid: true},
	}
	input, err := command.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := command.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := asuser.Start(command, false); err != nil {
		return nil, err
	}
	c := &child{process: command.Process, gone: make(chan struct{}), input: input, requests: make(chan message, queued), waiting: map[uint64]chan answer{}}
	go func() {
		var sending sync.WaitGroup
		ended := make(chan struct{})
		sending.Go(func() {
			send(input, c.requests, ended)
			c.stop()
		})
		receive(output, c.deliver)
		close(ended)
		c.stop()
		// A request shares its maps with its reader, which must not go on while it is being encoded.
		sending.Wait()
		close(c.gone)
		_ = command.Wait() // how it ended changes nothing: the next read starts another
	}()
	return c, nil
}

func (c *child) deliver(m message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if waiter := c.waiting[m.ID]; waiter != nil {
		delete(c.waiting, m.ID)
		waiter <- m.Answer
	}
}

var errChildEnded = errors.New("the process that reads this user's logs has ended")

func (c *child) read(q request) (answer, error) {
	reply := make(chan answer, 1)
	c.mu.Lock()
	c.lastID++
	id := c.lastID
	c.waiting[id] = reply
	c.mu.Unlock()

	select {
	case c.requests <- message{ID: id, Request: &q}:
	case <-c.gone:
	}
	select {
	case a := <-reply:
		return a, nil
	case <-c.gone:
		return answer{}, errChildEnded
	}
}

func (c *child) ended() bool {
	select {
	case <-c.gone:
		return true
	default:
		return false
	}
}

// stop closes the child's input, which ends it even where this process may not signal another user's.
func (c *child) stop() {
	c.input.Close()
	_ = c.process.Kill()
}

package wrap

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

const (
	// pipeBytes is the most that a pipe can hold.
	pipeBytes = 1 << 20
	// stragglerWait is how long a process that the command left behind may keep its output open.
	stragglerWait = time.Second
	// syncInterval is how often a silent command's terminal is looked at, since nothing announces a change of modes.
	syncInterval = 50 * time.Millisecond
)

// taps copy the command's outputs to where they belong, and then to a reader.
type taps struct {
	pipes   []pipe
	copying sync.WaitGroup
	stop    context.CancelFunc
}

type pipe struct {
	read, write *os.File
	to          io.Writer
	reader      io.WriteCloser
	// pty is set when the two ends are those of a pseudo-terminal.
	pty *pseudoTerminal
}

// tap connects the command's outputs. Two that go to one file share a pipe, which keeps their order.
func tap(cmd *exec.Cmd, stdout io.Writer, stderr *console, newReader func() io.WriteCloser) (*taps, error) {
	t, outputs := &taps{}, []struct{ file, to io.Writer }{{stdout, stdout}, {stderr.to, stderr}}
	if os.SameFile(stat(stdout), stat(stderr.to)) {
		outputs = outputs[1:]
	}
	for _, output := range outputs {
		p, err := openPipe(output.file)
		if err != nil {
			return t, err
		}
		p.to, p.reader = output.to, newReader()
		t.pipes = append(t.pipes, p)
	}
	cmd.Stdout, cmd.Stderr = t.pipes[0].write, t.pipes[len(t.pipes)-1].write
	return t, nil
}

// openPipe gives the command a terminal where its output is bound for one.
func openPipe(file io.Writer) (pipe, error) {
	if pty, slave := openPseudoTerminal(file); pty != nil {
		return pipe{read: pty.master, write: slave, pty: pty}, nil
	}
	read, write, err := os.Pipe()
	return pipe{read: read, write: write}, err
}

func (t *taps) start() {
	var ctx context.Context
	ctx, t.stop = context.WithCancel(context.Background())
	for _, p := range t.pipes {
		p.write.Close()
		t.copying.Go(p.copy)
		if p.pty != nil {
			t.copying.Go(func() { p.keepInSync(ctx) })
		}
	}
}

// prepareFor brings the command's terminals up to date before a signal is passed on.
func (t *taps) prepareFor(s os.Signal) {
	for _, p := range t.pipes {
		if s == syscall.SIGCONT {
			p.pty.resume()
		}
		p.pty.sync()
	}
}

// finish returns once all that the command wrote has been copied.
func (t *taps) finish() {
	t.stop()
	for _, p := range t.pipes {
		_ = p.read.SetReadDeadline(time.Now().Add(stragglerWait)) // It fails when the copy has already ended.
	}
	t.copying.Wait()
}

func (p pipe) keepInSync(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(syncInterval):
			p.pty.sync()
			p.pty.passKeys()
		}
	}
}

func (p pipe) copy() {
	defer p.reader.Close()
	defer p.read.Close()
	buffer := make([]byte, pipeBytes)
	for {
		n, err := p.read.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			// A slow consumer may have kept the command's last words in the pipe until now.
			// A pseudo-terminal gives them up a few kilobytes at a time.
			_ = p.read.SetReadDeadline(time.Now().Add(stragglerWait / 10))
			n, _ = io.ReadFull(p.read, buffer)
		}
		if n > 0 {
			p.pty.sync() // A prompt must not show before the modes for its answer are set.
			// Closing the pipe passes a broken one on. Any other failure, such as a full disk, may pass.
			if _, err := p.to.Write(buffer[:n]); errors.Is(err, syscall.EPIPE) {
				return
			}
			_, _ = p.reader.Write(buffer[:n])
		}
		if err != nil {
			return
		}
	}
}

package wrap

import (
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
)

// taps copy the command's outputs to where they belong, and then to a reader.
type taps struct {
	pipes   []pipe
	copying sync.WaitGroup
}

type pipe struct {
	read, write *os.File
	to          io.Writer
	reader      io.WriteCloser
}

// tap connects the command's outputs. Two that go to one file share a pipe, which keeps their order.
func tap(cmd *exec.Cmd, stdout, stderr io.Writer, newReader func() io.WriteCloser) (*taps, error) {
	t, outputs := &taps{}, []io.Writer{stdout, stderr}
	if sameFile(stdout, stderr) {
		outputs = outputs[:1]
	}
	for _, to := range outputs {
		read, write, err := os.Pipe()
		if err != nil {
			return t, err
		}
		t.pipes = append(t.pipes, pipe{read, write, to, newReader()})
	}
	cmd.Stdout, cmd.Stderr = t.pipes[0].write, t.pipes[len(t.pipes)-1].write
	return t, nil
}

func sameFile(a, b io.Writer) bool {
	stat := func(w io.Writer) (info os.FileInfo) {
		if f, ok := w.(*os.File); ok {
			info, _ = f.Stat()
		}
		return info
	}
	return os.SameFile(stat(a), stat(b))
}

func (t *taps) start() {
	for _, p := range t.pipes {
		p.write.Close()
		t.copying.Go(p.copy)
	}
}

// finish returns once all that the command wrote has been copied.
func (t *taps) finish() {
	for _, p := range t.pipes {
		_ = p.read.SetReadDeadline(time.Now().Add(stragglerWait)) // It fails when the copy has already ended.
	}
	t.copying.Wait()
}

func (p pipe) copy() {
	defer p.reader.Close()
	defer p.read.Close()
	buffer := make([]byte, pipeBytes)
	for {
		n, err := p.read.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			// A slow consumer may have kept the command's last words in the pipe until now.
			_ = p.read.SetReadDeadline(time.Now().Add(stragglerWait / 10))
			n, _ = p.read.Read(buffer)
		}
		if n > 0 {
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

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/sources"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"

	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

const (
	chunkBytes = 1 << 20
	// linger is how long a line from a slow pipe waits for others.
	linger = 200 * time.Millisecond
	// heldBytes bounds the lines that are put in order at a time.
	heldBytes = 64 << 20
)

func (a *app) send() *cobra.Command {
	cmd := online(&cobra.Command{
		Use:   "send FILE...",
		Short: "Publish event lines to a server",
		Long: `Publish event lines, one JSON object a line, to a server. A FILE of - is standard input.
They may be hours old: detectors judge events by their own times. A file that lists one
rank or device after another is merged by time.

The exit status is 0 once every line is stored. A bad or refused line is named on standard
error, the others are still stored, and the exit status is 1.
A user may send only steps, heartbeats, errors and collectives, for their own jobs.`,
		Example: `  jobwatch send events.jsonl
  jobwatch inspect slurm-4242.out --json | jobwatch send -`,
		Args: needs("one or more files", 1, -1),
	}, func(ctx context.Context, c *connection, paths []string) error {
		var failed error
		for _, path := range paths {
			u := &upload{to: c, path: path, problems: fileSink{stderr: a.stderr}, stderr: a.stderr, warned: map[string]bool{}}
			err := u.run(ctx, a.stdin)
			u.problems.close(path)
			if err == nil || u.stored > 0 {
				fmt.Fprintf(a.stderr, "%s: %s stored\n", u.path, words.Count(u.stored, "event"))
			}
			if err != nil {
				return err
			}
			if u.problems.problems > 0 {
				failed = &exitError{status: exitFailed}
			}
		}
		return failed
	})
	_ = cmd.Flags().MarkHidden("cluster") // Each line names its own.
	return cmd
}

// upload sends one file, in chunks.
type upload struct {
	to       *connection
	path     string
	problems fileSink
	stderr   io.Writer
	warned   map[string]bool
	stored   int

	order event.Order[fileLine]
	held  int
}

// fileLine is a line to send, or a problem with the file.
type fileLine struct {
	number  int
	text    string
	problem error
}

func (u *upload) run(ctx context.Context, stdin io.Reader) error {
	content := stdin
	if u.path == "-" {
		u.path = "stdin"
	} else if f, err := os.Open(u.path); err == nil {
		defer f.Close()
		content = f
	} else {
		u.problems.Problem(err)
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	read := make(chan fileLine, 1024)
	go readLines(ctx, content, ingest.File{Name: u.path}, read)
	// A file is put in order as a whole. A pipe's lines go when it pauses, or soon anyway.
	piped := !isRegular(content)
	pause := time.NewTicker(linger)
	defer pause.Stop()
	var first, last time.Time
	for {
		select {
		case line, more := <-read:
			if !more {
				return u.flush(ctx)
			}
			last = time.Now()
			if u.order.Len() == 0 {
				first = last
			}
			u.add(line)
			if u.held < heldBytes && u.order.Len() < event.OrderWindow {
				continue
			}
		case <-pause.C:
			if !piped || u.order.Len() == 0 || time.Since(last) < linger/2 && time.Since(first) < 5*linger {
				continue
			}
		}
		if err := u.flush(ctx); err != nil {
			return err
		}
	}
}

func isRegular(r io.Reader) bool {
	f, ok := r.(*os.File)
	if !ok {
		return false
	}
	info, err := f.Stat()
	return err == nil && info.Mode().IsRegular()
}

func readLines(ctx context.Context, r io.Reader, file ingest.File, read chan<- fileLine) {
	defer close(read)
	pass := func(line fileLine) {
		select {
		case read <- line:
		case <-ctx.Done():
		}
	}
	plain, err := sources.Gunzip(r)
	if err != nil {
		pass(fileLine{problem: file.Errorf(0, "%w", err)})
		return
	}
	var found ingest.Collected
	err = ingest.Lines(ingest.Decode(plain), file, &found, func(number int, line []byte) {
		pass(fileLine{number: number, text: strings.ToValidUTF8(string(line), "\ufffd")})
	})
	if err = errors.Join(append(found.Problems, err)...); err != nil {
		pass(fileLine{problem: err})
	}
}

func (u *upload) add(line fileLine) {
	if line.problem != nil {
		u.problems.Problem(line.problem)
		return
	}
	e, _ := event.ParseLine([]byte(line.text)) // The server says what is wrong with a line.
	u.order.Add(&e, line)
	u.held += len(line.text)
}

// flush sends the lines held, oldest first. With none it sends an empty request, which still checks the token.
func (u *upload) flush(ctx context.Context) error {
	lines, size, from := u.order.Take(), 0, 0
	u.held = 0
	for i, line := range lines {
		if size >= chunkBytes || i-from == access.MaxLines {
			if err := u.send(ctx, lines[from:i]); err != nil {
				return err
			}
			size, from = 0, i
		}
		size += len(line.text)
	}
	return u.send(ctx, lines[from:])
}

func (u *upload) send(ctx context.Context, lines []fileLine) error {
	request := &v1.SendRequest{}
	for _, line := range lines {
		request.Lines = append(request.Lines, line.text)
	}
	response, err := call(ctx, u.to.Send, request)
	if err != nil {
		return err
	}
	u.stored += int(response.Stored)
	for _, p := range response.Problems {
		if p.Index < 0 || int(p.Index) >= len(lines) {
			return fmt.Errorf("the server named a line that was not sent: %s", event.Printable(p.Reason))
		}
		problem := fmt.Errorf("%s:%d: %s", u.path, lines[p.Index].number, event.Printable(p.Reason))
		if !p.Stored {
			u.problems.Problem(problem)
		} else if !u.warned[p.Reason] && len(u.warned) < shownProblems {
			u.warned[p.Reason] = true
			fmt.Fprintln(u.stderr, "jobwatch: warning:", problem)
		}
	}
	return nil
}

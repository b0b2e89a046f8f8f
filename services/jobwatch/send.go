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
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/services/api"
)

const (
	chunkBytes = 1 << 20
	// linger is how long a line from a slow pipe waits for others.
	linger = 200 * time.Millisecond
)

func (a *app) send() *cobra.Command {
	cmd := online(&cobra.Command{
		Use:   "send FILE...",
		Short: "Publish event lines to a server",
		Long: `Publish event lines, one JSON object a line, to a server. A FILE of - is standard input.
They may be hours old: detectors judge events by their own times.

The exit status is 0 once every line is stored. A bad or refused line is named on standard
error, the others are still stored, and the exit status is 1.
A user may send only steps, heartbeats and errors, for their own jobs.`,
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
				fmt.Fprintf(a.stderr, "%s: %s stored\n", u.path, count(u.stored, "event"))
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

	lines   []string
	numbers []int
	size    int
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
	flush := time.NewTicker(linger)
	defer flush.Stop()
	for {
		select {
		case line, more := <-read:
			if !more {
				return u.flush(ctx)
			}
			if u.add(line); u.size < chunkBytes && len(u.lines) < api.MaxLines {
				continue
			}
		case <-flush.C:
			if len(u.lines) == 0 {
				continue
			}
		}
		if err := u.flush(ctx); err != nil {
			return err
		}
		flush.Reset(linger)
	}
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
	u.lines, u.numbers, u.size = append(u.lines, line.text), append(u.numbers, line.number), u.size+len(line.text)
}

func (u *upload) flush(ctx context.Context) error {
	response, err := call(ctx, u.to.Send, &v1.SendRequest{Lines: u.lines})
	if err != nil {
		return err
	}
	u.stored += int(response.Stored)
	for _, p := range response.Problems {
		if p.Index < 0 || int(p.Index) >= len(u.numbers) {
			return fmt.Errorf("the server named a line that was not sent: %s", printable(p.Reason))
		}
		problem := fmt.Errorf("%s:%d: %s", u.path, u.numbers[p.Index], printable(p.Reason))
		if !p.Stored {
			u.problems.Problem(problem)
		} else if !u.warned[p.Reason] && len(u.warned) < shownProblems {
			u.warned[p.Reason] = true
			fmt.Fprintln(u.stderr, "jobwatch: warning:", problem)
		}
	}
	u.lines, u.numbers, u.size = nil, nil, 0
	return nil
}

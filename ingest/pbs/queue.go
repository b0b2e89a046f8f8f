package pbs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/ingest/tool"
)

// idsPerCall keeps a command line short.
const idsPerCall = 500

const needsDropIn = "under systemd, qstat can authenticate only with /usr/share/jobwatch/systemd/pbs.conf copied into /etc/systemd/system/jobwatch.service.d"

// Settings say how to reach PBS. With none, qstat is looked for in PATH and /opt/pbs/bin.
type Settings struct {
	// Disabled ignores PBS.
	Disabled bool `yaml:"disabled"`
	// Qstat is the path of qstat.
	Qstat string `yaml:"qstat"`
}

// Queue is a live PBS server.
type Queue struct{ Settings Settings }

// qstat writes its times in this host's zone.
func output() ingest.File { return ingest.File{Name: "qstat", Zone: time.Local} }

func (q Queue) qstat(args ...string) (tool.Command, error) {
	if q.Settings.Disabled {
		return tool.Command{}, ingest.ErrAbsent
	}
	path, err := tool.Find(q.Settings.Qstat, "qstat", "/opt/pbs/bin")
	return tool.Command{Path: path, Args: args, Timeout: scheduler.Timeout}, err
}

// List returns every unfinished job. It asks for text when the JSON is beyond repair, or when qstat has none.
func (q Queue) List(ctx context.Context) (listing scheduler.Listing, err error) {
	command, err := q.qstat("-f", "-t", "-F", "json")
	if err != nil {
		return listing, err
	}
	stderr, jsonErr := command.Stream(ctx, func(r io.Reader) (err error) {
		listing, err = readJSON(r, output())
		return err
	})
	if jsonErr == nil && stderr == "" || errors.Is(jsonErr, context.DeadlineExceeded) {
		return listing, jsonErr
	}
	command.Args = []string{"-f", "-t"}
	text, stderr, err := command.Output(ctx)
	if err != nil && strings.Contains(stderr, "pbs_iff") {
		err = fmt.Errorf("%w: %s", err, needsDropIn)
	}
	if err != nil {
		return listing, err
	}
	var problems ingest.Collected
	listing, err = readText(bytes.NewReader(text), output(), &problems)
	switch empty := len(bytes.TrimSpace(text)) == 0; {
	case empty && stderr != "":
		return listing, fmt.Errorf("qstat: %s", stderr)
	case !empty && (len(listing.Jobs) == 0 || !bytes.HasSuffix(text, []byte("\n\n"))):
		// qstat ends each job with an empty line.
		return listing, cmp.Or(jsonErr, errors.New("qstat's list is cut short"))
	}
	return listing, err
}

// Outcomes asks the server's history, which a site may not keep.
func (q Queue) Outcomes(ctx context.Context, ids []string) []scheduler.Job {
	var known []scheduler.Job
	ids = slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !jobID.MatchString(id) })
	for some := range slices.Chunk(ids, idsPerCall) {
		command, err := q.qstat(append([]string{"-x", "-f"}, some...)...)
		if err != nil {
			break
		}
		// One unknown id makes qstat fail, though it prints the others.
		text, _, err := command.Output(ctx)
		listing, _ := readText(bytes.NewReader(text), output(), &ingest.Collected{})
		known = append(known, listing.Jobs...)
		if err != nil && len(text) == 0 {
			break
		}
	}
	return known
}

// Accounts returns the projects of the user's jobs, because PBS keeps no list of members.
func (q Queue) Accounts(ctx context.Context, user string) ([]string, error) {
	listing, err := q.List(ctx)
	if err != nil {
		return nil, err
	}
	return listing.AccountsOf(user), nil
}

var serverName, othersVisible = regexp.MustCompile(`(?m)^Server: `), regexp.MustCompile(`(?i)\bquery_other_jobs = true`)

// Pitfalls implements scheduler.Queue.
func (q Queue) Pitfalls(ctx context.Context) []string {
	command, err := q.qstat("-B", "-f")
	if err != nil {
		return nil
	}
	server, _, _ := command.Output(ctx)
	if !serverName.Match(server) {
		return nil
	}
	found := []string{"unless PBS uses munge: " + needsDropIn}
	if !othersVisible.Match(server) {
		found = append(found, "query_other_jobs is off, which hides other users' jobs: add the user that runs jobwatch to the server's operators")
	}
	return found
}

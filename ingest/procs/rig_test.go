package procs

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// node is a /proc that a test changes between polls, which are 10 s apart.
type node struct {
	*Watcher
	t     *testing.T
	proc  string
	now   time.Time
	byPID map[int]*fake
}

// fake is one process. It has the environment of its parent, unless that is slurmstepd.
type fake struct {
	pid, ppid, uid, image int
	command, env, cgroup  string
	state                 byte
	cpu, reaped, pages    int
	wchan, io             string
	switches              int
	threads               []string
}

// newNode reads a tree of processes, a line each and indented by tabs: the pid, variables as NAME=value, and the command.
// The lower-case names uid, cgroup and thread set those. A command that begins with "fork" is a copy of its parent.
func newNode(t *testing.T, tree string, o ...Options) *node {
	root := t.TempDir()
	n := &node{t: t, proc: filepath.Join(root, "proc"), now: time.Unix(1e9, 0), byPID: map[int]*fake{}}
	n.Watcher = New(Settings{Path: n.proc}, ingest.Host{Node: "n01", Sys: filepath.Join(root, "sys")}, append(o, Options{})[0])
	n.start(1, tree)
	return n
}

func (n *node) start(under int, tree string) {
	parents, margin := []int{under}, -1
	for line := range strings.Lines(tree) {
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		depth := len(line) - len(strings.TrimLeft(line, "\t"))
		if margin < 0 {
			margin = depth
		}
		pid, _ := strconv.Atoi(words[0])
		parents = append(parents[:depth-margin+1], pid)
		p := &fake{pid: pid, ppid: parents[depth-margin], uid: 1001, image: pid, state: 'S', pages: 100}
		parent := cmp.Or(n.byPID[p.ppid], &fake{})
		p.env, p.cgroup = parent.env, parent.cgroup
		for words = words[1:]; strings.Contains(words[0], "="); words = words[1:] {
			switch name, value, _ := strings.Cut(words[0], "="); name {
			case "uid":
				p.uid, _ = strconv.Atoi(value)
			case "cgroup":
				p.cgroup = value
			case "thread":
				p.threads = append(p.threads, value)
			case "env":
				p.env = ""
			default:
				p.env = words[0] + "\x00" + p.env
			}
		}
		switch p.command = strings.Join(words, "\x00"); words[0] {
		case "fork":
			p.command, p.image = parent.command, parent.image
		case "slurmstepd:":
			p.command, p.uid = strings.Join(words, " "), 0
		}
		n.byPID[pid] = p
	}
}

func (n *node) end(pids ...int) {
	for _, pid := range pids {
		delete(n.byPID, pid)
		must(n.t, os.RemoveAll(filepath.Join(n.proc, strconv.Itoa(pid))))
	}
}

func (n *node) write() {
	for _, p := range n.byPID {
		files := map[string]string{
			"stat": fmt.Sprintf("%d (a) (b) %c %d 0 0 0 0 0 0 0 0 0 %d 0 %d 0 20 0 %d 0 %[1]d 0 %[7]d%s %d %[9]d 0\n",
				p.pid, p.state, p.ppid, p.cpu, p.reaped, 1+len(p.threads), p.pages, strings.Repeat(" 0", 25), p.image),
			"status":  fmt.Sprintf("Uid:\t%d\t%[1]d\t%[1]d\t%[1]d\nGid:\t5\t5\t5\t5\nvoluntary_ctxt_switches:\t%d\n", p.uid, p.switches),
			"cmdline": p.command + "\x00", "environ": p.env, "cgroup": p.cgroup + "\n", "wchan": p.wchan, "io": cmp.Or(p.io, "rchar: 0\n"),
		}
		for i, name := range p.threads {
			files[threadFolder(1000+i)+"comm"] = name + "\n"
		}
		ingesttest.WriteTree(n.t, filepath.Join(n.proc, strconv.Itoa(p.pid)), files)
	}
}

func (n *node) poll() []event.Event {
	n.t.Helper()
	n.write()
	return n.read()
}

func (n *node) read() []event.Event {
	n.t.Helper()
	var got ingest.Collected
	n.now = n.now.Add(10 * time.Second)
	must(n.t, n.Poll(n.t.Context(), n.now, &got))
	for _, e := range got.Events {
		must(n.t, e.Validate())
	}
	return got.Events
}

// wantRanks takes, for each job, "job/uid of size:" and each rank with its main pid, or gone.
func (n *node) wantRanks(want string) {
	n.t.Helper()
	n.poll()
	var got []string
	for _, j := range sorted(n.jobs) {
		got = append(got, fmt.Sprintf("%s/%d of %d:", j.id, j.uid, j.size))
		for _, r := range j.ranks {
			if r.main == nil {
				got = append(got, fmt.Sprint(r.rank, "=", r.State))
			} else {
				got = append(got, fmt.Sprint(r.rank, "=", r.main.pid))
			}
		}
	}
	if got := strings.Join(got, " "); got != want {
		n.t.Errorf("got  %s\nwant %s", got, want)
	}
}

func (n *node) wantStates(want ...string) {
	n.t.Helper()
	var got []string
	for _, g := range n.poll()[0].Processes.Groups {
		got = append(got, strings.Join(strings.Fields(fmt.Sprintln(g.Ranks, g.State, map[bool]string{true: "busy"}[g.Busy], g.Wait, g.Mount)), " "))
	}
	if !slices.Equal(got, want) {
		n.t.Errorf("got  %q\nwant %q", got, want)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

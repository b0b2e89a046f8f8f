//go:build e2e

package faults

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// The site's two clusters. The first has a scheduler, and the jobs of the second are sent.
const alpha, beta = "alpha", "beta"

// site is an installation on a network of its own: one machine with NATS embedded, or three that
// each run nats-server and jobwatch. The nodes and the operator share one more host.
type site struct {
	*lab.Jobwatch
	inboxes
	t        *testing.T
	network  *network
	machines []*machine
	floor    *host
	nodes    map[string]*node
	// settings are added to those of every server.
	settings string
	// certificate is the file of the NATS servers'.
	certificate string

	mu sync.Mutex
	// queue is what the scheduler answers, and pollers lists who has asked it, without repeats in a row.
	queue   []map[string]any
	pollers []string
}

type machine struct {
	*host
	dataDir, scheduler string
	nats, server       *lab.Process
}

func (m *machine) url() string { return "http://" + m.address + ":8420" }

func newSite(t *testing.T, accounts []string) *site {
	s := &site{t: t, inboxes: newInboxes(t), network: newNetwork(t), nodes: map[string]*node{}}
	s.Jobwatch, s.floor = lab.Install(t, ""), s.network.newHost(t)
	s.settings = s.inboxes.settings(accounts) + `
cluster: alpha
other_clusters: [beta]
tls: {disabled: true}
operators: {email: oncall@example.org}
alerts: {wait: 1s}
`
	return s
}

// addMachines makes them, but starts nothing.
func (s *site) addMachines(n int) {
	for range n {
		m := &machine{host: s.network.newHost(s.t)}
		m.dataDir = s.newDisk(m.address)
		m.scheduler = m.serve(s.t, func(w http.ResponseWriter, _ *http.Request) { s.answerPoll(w, m) })
		for _, standIn := range []string{s.slack.URL, s.mail.URL} {
			u, err := url.Parse(standIn)
			check(s.t, err)
			m.lend(s.t, u.Host)
		}
		s.machines = append(s.machines, m)
	}
	s.URL, s.TokenFile = s.list(func(m *machine) string { return m.url() }), filepath.Join(s.machines[0].dataDir, "admin.token")
}

// newDisk is a small one in memory, so that a dozen machines do not queue for the syncs of one real disk.
func (s *site) newDisk(name string) string {
	dir := filepath.Join(s.Dir, name)
	check(s.t, os.Mkdir(dir, 0o700))
	check(s.t, syscall.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprint("size=", diskBytes)))
	s.t.Cleanup(func() { check(s.t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	return dir
}

const diskBytes = 64 << 20

func (s *site) list(each func(*machine) string) string {
	var items []string
	for _, m := range s.machines {
		items = append(items, each(m))
	}
	return strings.Join(items, ",")
}

func (s *site) clustered() bool { return len(s.machines) > 1 }

// configure writes a machine's settings, and returns the flags that name them and its data.
func (s *site) configure(m *machine) []string {
	settings := s.settings + fmt.Sprintf("sources: {scheduler: {interval: 2s}, slurm: {url: %q}, pbs: {disabled: true}}\n", m.scheduler)
	if s.clustered() {
		settings += s.natsSettings()
	}
	return []string{"--config", s.Write(s.t, m.address+".yaml", settings), "--data-dir", m.dataDir}
}

func (s *site) startServer(m *machine) {
	m.within(func() { m.server = s.Start(s.t, append([]string{"serve", "--listen", ":8420"}, s.configure(m)...)...) })
}

// start starts every machine at once, and waits until all are ready.
func (s *site) start() {
	for _, m := range s.machines {
		if s.clustered() && m.nats == nil {
			s.startNATS(m)
		}
		s.startServer(m)
	}
	for _, m := range s.machines {
		await(s.t, func() error {
			_, err := get(m.transport(), m.url()+"/readyz")
			return err
		})
	}
}

// operate runs a command of the operator's until it succeeds, and returns its output.
func (s *site) operate(args ...string) (output string) {
	s.t.Helper()
	await(s.t, func() (err error) {
		var out []byte
		var complaint strings.Builder
		cmd := s.Command(args...)
		cmd.Stderr = &complaint
		if s.floor.within(func() { out, err = cmd.Output() }); err != nil {
			return fmt.Errorf("jobwatch %s: %w: %s", args[0], err, &complaint)
		}
		output = string(out)
		return nil
	})
	return output
}

func (s *site) send(events ...event.Event) { s.operate("send", s.Save(s.t, "events.jsonl", events)) }

// metric is zero for a series that the server does not have, or when it does not answer.
func metric(from http.RoundTripper, server, series string) float64 {
	metrics, _ := get(from, server+"/metrics")
	_, rest, _ := strings.Cut(metrics, "\njobwatch_"+series+" ")
	line, _, _ := strings.Cut(rest, "\n")
	value, _ := strconv.ParseFloat(line, 64)
	return value
}

// holder waits until exactly one machine has the role.
func (s *site) holder(cluster, role string) *machine {
	s.t.Helper()
	return s.onlyOne(fmt.Sprintf("role{cluster=%q,role=%q}", cluster, role))
}

func (s *site) onlyOne(series string) *machine {
	s.t.Helper()
	var holders []*machine
	await(s.t, func() error {
		holders = slices.DeleteFunc(slices.Clone(s.machines), func(m *machine) bool { return metric(m.transport(), m.url(), series) == 0 })
		if len(holders) != 1 {
			return fmt.Errorf("%d processes have %s", len(holders), series)
		}
		return nil
	})
	return holders[0]
}

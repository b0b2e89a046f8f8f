package survey

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
)

// Answers are what no look at the host can tell. One that is left empty becomes a comment in the file.
type Answers struct {
	// SMTP is the mail relay, and Domain that of the owners' addresses.
	SMTP, Domain string
	// Operators are mail addresses.
	Operators []string
	// Shadow has only the operators told.
	Shadow bool
}

// File returns a settings file that jobwatch accepts, or else says which answer is wrong.
func File(site Site, answers Answers) (string, error) {
	var f file
	f.line(true, "# The first settings of jobwatch. jobwatch.example.yaml and settings.md, among its docs, have the other keys.\n")

	f.line(true, "# A job's owner is mailed at USER@domain.")
	f.line(answers.SMTP+answers.Domain != "", "email:")
	f.line(answers.SMTP != "", "  smtp: %q", cmp.Or(answers.SMTP, "smtp://mail.example.org"))
	f.line(answers.Domain != "", "  domain: %q", cmp.Or(answers.Domain, "example.org"))

	f.line(true, "\n# Who hears of faults in the cluster itself.")
	f.line(len(answers.Operators) > 0, "operators: {email: %s}", list(answers.Operators, "oncall@example.org"))

	f.line(true, "\n# In shadow mode everything is recorded, and only the operators are told.")
	f.line(true, "shadow: %t", answers.Shadow)

	f.sources(site)
	_, err := settings.Read(strings.NewReader(f.String()), "the new file")
	return f.String(), err
}

type file struct{ strings.Builder }

// line writes one line, as a comment unless it is active.
func (f *file) line(active bool, format string, args ...any) {
	if !active {
		f.WriteString("# ")
	}
	fmt.Fprintf(f, format+"\n", args...)
}

func (f *file) sources(site Site) {
	f.line(true, "\n# Whatever is not named here is found by itself.\nsources:")
	if site.Squeue != "" {
		f.line(true, "  slurm: {squeue: %q}", site.Squeue)
	}
	if site.Qstat != "" {
		f.line(true, "  pbs: {qstat: %q}", site.Qstat)
	}
	f.line(true, "  # The server scrapes these. A node that runs `jobwatch agent` needs no entry.")
	f.line(len(site.Exporters) > 0, "  exporters: %s", list(site.Exporters, "n[01-64]:9400"))

	var beegfs []string
	for _, m := range site.Shared {
		if m.Type == "beegfs" {
			beegfs = append(beegfs, m.Point)
		}
	}
	if len(beegfs) > 0 {
		f.line(true, "  # BeeGFS is probed anyway. Reading its counters too puts load on its servers.")
		f.line(false, "  beegfs: {mounts: %s}", list(beegfs, ""))
	}
	if len(site.Automounted) > 0 {
		f.line(true, "  # The probe leaves automounted folders alone. Name one that may stay mounted.")
		f.line(false, "  fs_probe: {paths: [%q]}", site.Automounted[0]+"/NAME")
	}
}

// list writes the items, or else the example, in YAML.
func list(items []string, example string) string {
	if len(items) == 0 {
		items = []string{example}
	}
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = strconv.Quote(item)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

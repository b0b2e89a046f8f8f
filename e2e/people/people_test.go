//go:build e2e

// Package people looks owners and coordinators up in a real OpenLDAP and a real Slurm.
package people

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

// ldapsearch folds the owner's address, and encodes the coordinator's for its trailing space.
const (
	owner       = "an.address.that.is.too.long.for.one.line.of.ldif@a.department.of.a.faculty.example.org"
	coordinator = "coordinator@lab.example.org"
	entries     = `dn: dc=example
objectClass: domain
dc: example

dn: uid=` + lab.User1 + `,dc=example
objectClass: inetOrgPerson
cn: 1
sn: 1
mail: ` + owner + `

dn: uid=` + lab.User2 + `,dc=example
objectClass: inetOrgPerson
cn: 2
sn: 2
mail:: Y29vcmRpbmF0b3JAbGFiLmV4YW1wbGUub3JnIA==
`
)

// startLDAP starts a new directory in a folder.
func startLDAP(t *testing.T, j *lab.Jobwatch, folder, url string) *os.Process {
	config := j.Write(t, folder+"/slapd.conf", `include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/inetorgperson.schema
database ldif
suffix dc=example
directory `+filepath.Join(j.Dir, folder)+"\n")
	if out, err := exec.Command("/usr/sbin/slapadd", "-f", config, "-l", j.Write(t, "entries.ldif", entries)).CombinedOutput(); err != nil {
		t.Fatalf("slapadd: %v\n%s", err, out)
	}
	slapd := exec.CommandContext(t.Context(), "/usr/sbin/slapd", "-d", "0", "-f", config, "-h", url)
	apitest.Must(t, slapd.Start())
	t.Cleanup(func() { _ = slapd.Wait() }) // It was killed when the test's context ended.
	lab.Await(t, "slapd", func() bool { return exec.Command("ldapsearch", "-xH", url, "-b", "dc=example").Run() == nil })
	return slapd.Process
}

func TestOwnersAndCoordinatorsAreReachedEvenOnceTheDirectoryIsDown(t *testing.T) {
	slurm, mail, url := lab.StartSlurm(t, lab.SlurmOptions{Accounting: true}), lab.StartMailpit(t), "ldap://"+lab.FreeAddress(t)
	slurm.Run(t, "sacctmgr", "-i", "add", "coordinator", "account="+lab.Account1, "names="+lab.User2+","+lab.User3)
	settings := regexp.MustCompile(`scheduler:.*`).ReplaceAllString(apitest.Quiet, "scheduler: {interval: 1s}") + fmt.Sprintf(`
watch_host: false
email: {smtp: %q, domain: example.org}
directory: {command: [ldapsearch, -xH, %q, -b, dc=example, "(uid={user})", mail], timeout: 5s, refresh: 2s}
accounts: {%s: {coordinators: true}, "*": {coordinators: true}}
`, mail.SMTP, url, lab.Account1)
	j := lab.Install(t, settings)
	slapd := startLDAP(t, j, "ldap", url)
	// The directory has no entry for the second coordinator.
	everyone := []string{owner, coordinator, lab.User3 + "@example.org"}
	namesAll := func(text string) bool {
		return !slices.ContainsFunc(everyone, func(address string) bool { return !strings.Contains(text, address) })
	}

	doctor, _ := j.Command("doctor", "--config", j.Config, "--user", lab.User2).Output()
	if text := string(doctor); !strings.Contains(text, lab.User2+" is "+coordinator) || !strings.Contains(text, "of vision: "+lab.User2+", "+lab.User3) {
		t.Errorf("doctor said:\n%s", doctor)
	}
	if routes := j.Run(t, "route", "--config", j.Config, "--user", "*", "--account", lab.Account2); strings.Contains(routes, owner) || strings.Contains(routes, "coordinator") {
		t.Errorf("a stranger's job goes to:\n%s", routes)
	}

	server := j.Serve(t)
	job := slurm.Submit(t, lab.User1, "-A", lab.Account1, "-w", "gpu01", "--gres=gpu:4", "--mail-type=END", "--wrap", "sleep 300")
	lab.Await(t, "the job's people to be looked up", func() bool {
		routes, _ := j.Command("route", job).Output()
		return namesAll(string(routes)) && strings.Contains(j.Run(t, "jobs"), "running")
	})
	apitest.Must(t, slapd.Kill())
	server.Stop(syscall.SIGKILL)
	server = j.Serve(t)
	lab.Await(t, "a lookup to fail", func() bool { return strings.Contains(server.Output(), "Can't contact LDAP server") })

	slurm.AwaitState(t, job, "RUNNING")
	j.Run(t, "send", j.Save(t, "gpu.jsonl", []event.Event{{Type: event.TypeDevice, Time: time.Now(), Node: "gpu01", Device: "2", Values: event.Values{{Signal: event.GPUXid, Number: 79}}}}))
	lab.Await(t, "the mails", func() bool {
		return !slices.ContainsFunc(everyone, func(address string) bool { return len(mail.MailsTo(t, address)) == 0 })
	})
	if guessed := mail.MailsTo(t, lab.User1+"@example.org"); len(guessed) > 0 {
		t.Errorf("the owner's address was guessed: %+v", guessed)
	}

	recording := filepath.Join(j.Dir, "incident.jwr")
	j.Run(t, "export", j.Incidents(t)[0].ID, "-o", recording)
	if replayed := j.Run(t, "replay", recording); !namesAll(replayed) {
		t.Errorf("the recording gave:\n%s", replayed)
	}

	// sacct counts a job's GPUs and does not name them, so neither of two jobs on a node is known to be hurt.
	startLDAP(t, j, "ldap-again", url)
	var sharing []string
	for range 2 {
		sharing = append(sharing, slurm.Submit(t, lab.User2, "-A", lab.Account2, "-w", "gpu02", "--gres=gpu:1", "--wrap", "sleep 300"))
	}
	var accounting string
	lab.Await(t, "sacct to show the jobs running", func() bool {
		accounting = slurm.Run(t, "sacct", "--allusers", "--allocations", "--starttime", "now-30days", "--parsable2",
			"--format", "JobID,JobName,User,Account,State,Submit,Start,End,NodeList,AllocTRES,ExitCode,QOS,Timelimit,Suspended")
		return strings.Count(accounting, "RUNNING") == 3
	})
	var faults []event.Event
	for _, node := range []string{"gpu01", "gpu02"} {
		for _, gpu := range []string{"0", "1", "2", "3"} {
			faults = append(faults, event.Event{Type: event.TypeDevice, Time: time.Now(), Node: node, Device: gpu, Values: event.Values{{Signal: event.GPUPower, Number: 300}}})
		}
		faults = append(faults, event.Event{Type: event.TypeDevice, Time: time.Now(), Node: node, Device: "2", Values: event.Values{{Signal: event.GPUXid, Number: 79}}})
	}
	past := []string{"replay", "--config", j.Config, "--zone", "Local", j.Write(t, "sacct.txt", accounting+"\n"), j.Save(t, "faults.jsonl", faults)}
	if timeline := j.Run(t, past...); !strings.Contains(timeline, "hurt: job "+sharing[0]) || !strings.Contains(timeline, "hurt: job "+sharing[1]) {
		t.Errorf("the replay gave:\n%s", timeline)
	}
	if summary := j.Run(t, append(past, "--summary")...); !namesAll(summary) || !strings.Contains(summary, "4 messages would have been sent for 3 jobs") {
		t.Errorf("the summary is:\n%s", summary)
	}
}

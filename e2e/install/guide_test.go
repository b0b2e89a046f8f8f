//go:build e2e

package install

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
)

const siteSettings = "/etc/jobwatch/jobwatch.yaml"

var fenced = regexp.MustCompile("(?s)```(sh|yaml)\n(.*?)```")

// blocks returns the language and the text of each code block in one section of the guide.
func blocks(t *testing.T, heading string) (found [][2]string) {
	_, section, _ := strings.Cut(read(t, checkout+"/docs/operators.md"), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, match := range fenced.FindAllStringSubmatch(section, -1) {
		found = append(found, [2]string{match[1], match[2]})
	}
	if len(found) == 0 {
		t.Fatalf("the guide has no commands under %q", heading)
	}
	return found
}

// operator is an ordinary user with sudo, in a shell that keeps its variables.
type operator struct {
	slurm *lab.Slurm
	mail  *lab.Mailpit
}

func (o operator) run(t *testing.T, script string) string {
	t.Helper()
	return sh(t, `cd "$2"; exec setpriv --reuid "$1" --regid "$1" --init-groups env -i HOME="$2" USER="$1" PATH=/usr/local/bin:/usr/bin \
		bash -eo pipefail -c "touch .exports; . ./.exports; $3"$'\nexport -p > .exports'`, lab.User1, o.slurm.Home(lab.User1), script)
}

// follow does what a section says: it runs the commands, and adds the YAML to the settings.
func (o operator) follow(t *testing.T, heading string) (output string) {
	t.Helper()
	for _, block := range blocks(t, heading) {
		switch language, text := block[0], block[1]; {
		case language == "sh":
			output += o.run(t, text)
		case strings.HasPrefix(text, "# prometheus.yml"):
			write(t, "/etc/prometheus/prometheus.yml", text)
		default:
			write(t, siteSettings, read(t, siteSettings)+text)
		}
	}
	return output
}

func awaitMail(t *testing.T, mail *lab.Mailpit, address, subject string) {
	t.Helper()
	lab.Await(t, "a mail to "+address+" about "+subject, func() bool {
		return slices.ContainsFunc(mail.MailsTo(t, address), func(m lab.Mail) bool { return strings.Contains(m.Subject, subject) })
	})
}

func TestTheOperatorsGuide(t *testing.T) {
	o := operator{slurm: lab.StartSlurm(t, lab.SlurmOptions{}), mail: &lab.Mailpit{URL: "http://127.0.0.1:8025"}}
	lab.StartDaemon(t, o.mail.URL+"/readyz", inLab("tools/bin/mailpit"),
		"--disable-version-check", "--smtp-disable-rdns", "--smtp", "127.0.0.1:25", "--listen", "127.0.0.1:8025")
	// Only the job's owner can enter the folder that its log is in.
	sh(t, `ln -sf "$SLURM_CONF" /etc/slurm/slurm.conf; cp "$1" "$2"; chmod 700 "$2"`, built("deb"), o.slurm.Home(lab.User1))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(sh(t, "tail -n 30 /run/jobwatch*.log || true"))
		}
		purge(t)
	})
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"a first alert", o.firstAlert}, {"agents", o.agents}, {"Apptainer", o.apptainer}, {"shadow mode", o.shadowMode},
		{"a pilot", o.pilot}, {"everyone", o.everyone}, {"login nodes", o.loginNodes}, {"Prometheus", o.prometheus}, {"backups and upgrades", o.backups},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

// wantCapabilities checks the mask of a unit's process, in which CAP_SETGID and CAP_SETUID are c0.
func wantCapabilities(t *testing.T, unit, mask string) {
	t.Helper()
	want(t, sh(t, `cat "/proc/$(cat "/run/$1.pid")/status"`, unit), fmt.Sprintf("CapEff:\t%016s\nCapBnd:\t%016[1]s", mask), "NoNewPrivs:\t1")
}

func (o operator) firstAlert(t *testing.T) {
	want(t, o.follow(t, "A first alert"), "Scheduler: Slurm, through /usr/bin/squeue\n", "sent to oncall@example.org", "\nhttp://127.0.0.1:8420/")
	awaitMail(t, o.mail, lab.User1+"@example.org", "NaN")
	want(t, o.run(t, "jobwatch incidents"), "NaN")
	wantCapabilities(t, "jobwatch", "c0")

	first := read(t, siteSettings)
	want(t, o.run(t, "! sudo jobwatch init"), "exists: pass --force")
	want(t, o.run(t, "sudo jobwatch init --force --smtp ftp://relay || echo status $?"), "status 2")
	if read(t, siteSettings) != first {
		t.Error("a refused init changed the settings")
	}
	want(t, o.run(t, "echo 'not: [yaml' > own.yaml; jobwatch init --config own.yaml --force --shadow; cat own.yaml"), "\nshadow: true")
}

func (o operator) agents(t *testing.T) {
	o.follow(t, "Agents")
	wantCapabilities(t, "jobwatch-agent", "4000800c4")
	want(t, o.run(t, "jobwatch token list; jobwatch doctor"), "gpu01", "the server's sources")
}

// apptainer runs the packaged example with a folder for an image, into which the host's /usr is bound.
func (o operator) apptainer(t *testing.T) {
	image := inWork("image")
	sh(t, `mkdir -p "$1"/{usr,proc,sys,dev,tmp,var/tmp,etc,run/jobwatch}; cp testdata/diverge.py "$1"; cd "$1"
		touch etc/{passwd,group}; ln -s usr/{bin,lib,lib64} .; python3 -m zipfile -e "$2"/*.whl .`, image, inWork("dist"))
	o.run(t, fmt.Sprintf(`PATH=$PATH:%s APPTAINER_BIND=/usr JOBWATCH_SERVER= JOBWATCH_TOKEN= sbatch --wait --nodelist gpu01 --output apptainer.out \
		/usr/share/jobwatch/apptainer/job.sbatch %s /usr/bin/python3 /diverge.py container@example.org || { cat apptainer.out; false; }`, inLab("hpc/bin"), image))
	awaitMail(t, o.mail, "container@example.org", "NaN")
}

func (o operator) shadowMode(t *testing.T) {
	o.reloaded(t, "Shadow mode")
	want(t, o.run(t, "jobwatch doctor"), "users are told nothing")
}

// reloaded follows a section that ends in a reload, and waits for that.
func (o operator) reloaded(t *testing.T, heading string) {
	reloads := func() int { return strings.Count(read(t, "/run/jobwatch.log"), "reloaded the settings") }
	before := reloads()
	o.follow(t, heading)
	lab.Await(t, "the reload", func() bool { return reloads() > before })
}

func (o operator) pilot(t *testing.T) {
	o.reloaded(t, "A pilot")
	const diverge = `for step in $(seq 1 30); do echo "step $step loss 2.$((90 - step))"; done; for step in $(seq 31 40); do echo "step $step loss nan"; done; sleep 300`
	outside := o.slurm.Submit(t, lab.User3, "-A", lab.Account3, "--wrap", diverge)
	inside := o.slurm.Submit(t, lab.User1, "-A", lab.Account1, "--wrap", diverge)
	awaitMail(t, o.mail, lab.User1+"@example.org", "Job "+inside)
	lab.Await(t, "the held message", func() bool {
		return strings.Contains(o.run(t, "jobwatch incidents --json --job "+outside), `"status":"shadow"`)
	})
	if mails := o.mail.MailsTo(t, lab.User3+"@example.org"); len(mails) > 0 {
		t.Errorf("an account outside the pilot was told %q", mails[0].Subject)
	}
	want(t, o.run(t, "jobwatch route "+inside), "policy 1")
}

func (o operator) everyone(t *testing.T) {
	o.reloaded(t, "Everyone")
	awaitMail(t, o.mail, lab.User3+"@example.org", "NaN")
	o.slurm.Run(t, "scancel", "--state=RUNNING")
}

func (o operator) loginNodes(t *testing.T) {
	o.follow(t, "Login nodes")
	want(t, o.run(t, "env -i jobwatch incidents"), "NaN")
	if others := sh(t, "runuser -u $1 -- env -i jobwatch incidents --json", lab.User2); strings.Contains(others, "NaN") {
		t.Errorf("another user sees %s", others)
	}
}

func (o operator) prometheus(t *testing.T) {
	o.follow(t, "Prometheus")
	exporter := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, `DCGM_FI_DEV_GPU_TEMP{gpu="0",Hostname="gpu02"} 61`)
	}))
	defer exporter.Close()
	const config, url = "/etc/prometheus/prometheus.yml", "http://127.0.0.1:9090"
	write(t, config, fmt.Sprintf("%s  - {job_name: others, static_configs: [{targets: [%q, 127.0.0.1:9090]}]}\nglobal: {scrape_interval: 1s}\n",
		read(t, config), exporter.Listener.Addr()))
	lab.StartDaemon(t, url+"/-/ready", "setpriv", "--reuid=prometheus", "--regid=prometheus", "--clear-groups",
		"prometheus", "--config.file="+config, "--web.listen-address=127.0.0.1:9090", "--storage.tsdb.path=/var/lib/prometheus/guide")
	const query = `up{job="jobwatch"} == 1 and on() prometheus_remote_storage_samples_total > 0 and on() ` +
		`prometheus_remote_storage_samples_failed_total + prometheus_remote_storage_samples_retried_total == 0`
	lab.Await(t, "Prometheus to scrape jobwatch, and to write to it", func() bool {
		return strings.Contains(sh(t, `curl -s "$1/api/v1/query" --data-urlencode "query=$2"`, url, query), `"value"`)
	})
}

func (o operator) backups(t *testing.T) {
	settings := read(t, siteSettings)
	o.run(t, blocks(t, "A first alert")[0][1])
	if read(t, siteSettings) != settings {
		t.Error("an upgrade changed the settings")
	}
	o.follow(t, "Backups and upgrades")
	want(t, o.run(t, "jobwatch incidents"), "NaN")
	sh(t, "dpkg --remove jobwatch")
	if _, err := os.Stat("/var/lib/jobwatch/admin.token"); err != nil || read(t, siteSettings) != settings {
		t.Errorf("removing the package took the settings or the data: %v", err)
	}
}

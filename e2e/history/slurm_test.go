//go:build e2e

package history

import (
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestALabIncidentNamesItsFirstOwnerAfterTheGPUsHavePassedOn(t *testing.T) {
	slurm, db := lab.StartSlurm(t, lab.SlurmOptions{}), startInflux(t)
	settings := regexp.MustCompile(`scheduler:.*`).ReplaceAllString(apitest.Quiet, "scheduler: {interval: 1s}")
	j := lab.Install(t, settings+"watch_host: false\ninfluxdb: {url: "+db.url+", raw: true}\n")
	server := j.Serve(t)
	hold := func(user, account string) string {
		job := slurm.Submit(t, user, "-A", account, "-w", "gpu01", "--gres=gpu:4", "--wrap", "sleep 300")
		lab.Await(t, "job "+job+" to be seen running", func() bool { return strings.Contains(j.Run(t, "jobs"), user) })
		return job
	}
	report := func(values event.Values) {
		j.Run(t, "send", j.Save(t, "gpu.jsonl", []event.Event{{Type: event.TypeDevice, Time: time.Now(), Node: "gpu01", Device: "2", Values: values}}))
	}

	first := hold(lab.User1, lab.Account1)
	report(event.Values{{Signal: event.GPUXid, Number: 48}})
	var live incident.Incident
	lab.Await(t, "the incident", func() bool {
		live = append(j.Incidents(t), incident.Incident{})[0]
		return len(live.Jobs) > 0
	})
	slurm.Run(t, "scancel", first)
	lab.Await(t, "the first job to end", func() bool { return !strings.Contains(j.Run(t, "jobs"), lab.User1) })
	hold(lab.User2, lab.Account2)
	report(event.Values{{Signal: event.GPUPower, Number: 300}})
	lab.Await(t, "the GPU to be tagged with its new owner", func() bool {
		return len(db.rows(t, `SELECT * FROM jobwatch_v1_gpu WHERE "account" = '`+lab.Account2+`'`)) > 0
	})
	recording := filepath.Join(j.Dir, "incident.jwr")
	j.Run(t, "export", live.ID, "-o", recording)
	server.Stop(syscall.SIGTERM)

	for _, source := range [][]string{{recording}, {"--influxdb", "--config", j.Config, "--from", "1h"}, {"--influxdb", "--config", j.Config, live.ID}} {
		found := lab.ParseIncidents(t, j.Run(t, append([]string{"replay", "--json"}, source...)...))
		if len(found) != 1 || found[0].ID != live.ID || len(found[0].Jobs) == 0 || found[0].Jobs[0].Job != first || found[0].Jobs[0].User != lab.User1 {
			t.Errorf("replay %v gave %+v", source, found)
		}
	}
}

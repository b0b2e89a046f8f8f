package main

import (
	"testing"

	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestRouteAndSubscribeSayWhenNothingWouldArrive(t *testing.T) {
	mail := saved(t, "mail.yaml", "email: {smtp: 'smtp://127.0.0.1:25', from: jobwatch@example.org, domain: example.org}")
	expect(t, "route --user ann --comment jobwatch:slack=#runs --config "+mail, "", 0, "not told: unconfigured", "#runs: The site has not configured slack")
	expect(t, "route --user ann --comment jobwatch:mute=gpu_idle --config "+mail, "", 0, "partly muted", "ann@example.org: Muted for this job: gpu_idle.")

	site := apitest.Start(t, "email: {domain: example.org}")
	site.StartJob(t, "1", "ann", "vision", "n01")
	t.Setenv("JOBWATCH_SERVER", site.URL)
	t.Setenv("JOBWATCH_TOKEN", site.Admin)
	expect(t, "subscribe 1 --email cy@example.org --finished", "", 0, "it would not arrive", "cy@example.org: The site has not configured email")
}

func TestUnsubscribeSaysWhoStillHears(t *testing.T) {
	site := apitest.Start(t, "email: {domain: example.org}")
	site.StartJob(t, "1", "ann", "vision", "n01")
	t.Setenv("JOBWATCH_SERVER", site.URL)
	t.Setenv("JOBWATCH_TOKEN", site.Admin)
	expect(t, "unsubscribe 1 --email Ann@example.org", "", 0, "is not subscribed", "ann@example.org is still a recipient (owner of job 1)")
}

package main

import (
	"regexp"
	"strings"
	"testing"
	"time"

	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"

	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestJobsSaysWhatIsUnheard(t *testing.T) {
	job := &v1.Job{Watched: true, Unheard: "the SDK last heard 9 min ago"}
	if health := progressCells(job, nil, false)[2]; health != "unknown: the SDK last heard 9 min ago" {
		t.Errorf("its health is %q", health)
	}
}

func TestJobsShowsStepLossHealthAndExpectedEnd(t *testing.T) {
	site := apitest.Start(t, "alerts: {wait: 1s}")
	for _, job := range []string{"1", "2", "3"} {
		site.StartJob(t, job, "ann", "vision", "n01")
	}
	for n := 1; n <= 20; n++ {
		ago := time.Duration(n-20) * time.Second
		site.Send(t, apitest.Line("step", ago, `"job":"1","step":%d,"planned_steps":3620,"values":{"loss":2.5}`, n),
			apitest.Line("step", ago, `"job":"2","step":%d,"values":{"loss":"NaN"}`, n))
	}
	t.Setenv("JOBWATCH_SERVER", site.URL)
	t.Setenv("JOBWATCH_TOKEN", site.Token(t, &v1.CreateTokenRequest{User: "ann", Accounts: []string{"vision"}}))
	want := regexp.MustCompile(`(?m)^1 .* 20/3620 +2\.5 +no fault found +\w+ \d+ \d\d:\d\d\n2 .* 20 +NaN +critical: loss_nonfinite +-\n3 .* - +- +- +-$`)
	apitest.Await(t, "the three jobs' progress", func() bool { return want.MatchString(expect(t, "jobs", "", 0, "", "")) })
	site.Send(t, apitest.Line("job", 0, `"job":"1","state":"suspended"`))
	want = regexp.MustCompile(`(?m)^1 .* suspended .* -$`)
	apitest.Await(t, "no end for a suspended job", func() bool { return want.MatchString(expect(t, "jobs --all", "", 0, "", "")) })
}

func TestAJobThatEndedLongAgoTakesNoSubscribers(t *testing.T) {
	site := apitest.Start(t, "")
	const job = `"job":%q,"array":%q,"aliases":[%q],"state":%q,"user":"ann","account":"vision"`
	site.Send(t, apitest.Line("job", -13*time.Hour, `"job":"7","state":"completed","user":"ann"`),
		apitest.Line("job", -13*time.Hour, job, "25", "25", "25_2", "completed"), apitest.Line("job", 0, job, "26", "25", "25_1", "running"))
	t.Setenv("JOBWATCH_SERVER", site.URL)
	t.Setenv("JOBWATCH_TOKEN", site.Token(t, &v1.CreateTokenRequest{User: "ann"}))
	apitest.Await(t, "the jobs", func() bool { return strings.Contains(expect(t, "jobs", "", 0, "", ""), "25_1") })
	expect(t, "explain 7", "", 0, "completed", "")
	expect(t, "subscribe 7 --email ann@example.org", "", exitFailed, "", "job 7 ended 13 h")
	expect(t, "subscribe 25 --email ann@example.org", "", 0, "is subscribed", "")
}

func TestCommandsNameAnArraysTasksAsTheirOwnerDoes(t *testing.T) {
	site := apitest.Start(t, "alerts: {wait: 100ms}\nemail: {domain: example.org}")
	const task = `"job":%q,"array":"25","aliases":[%q],"state":"running","user":"ann","account":"vision","nodes":{%q:["0"]}`
	site.Send(t, apitest.Line("job", -time.Minute, task, "26", "25_1", "n01"), apitest.Line("job", -time.Minute, task, "27", "25_2", "n02"),
		apitest.Line("job", -time.Minute, task, "25", "25_3", "n03"))
	t.Setenv("JOBWATCH_SERVER", site.URL)
	t.Setenv("JOBWATCH_TOKEN", site.Token(t, &v1.CreateTokenRequest{User: "ann", Accounts: []string{"vision"}}))
	tasks := regexp.MustCompile(`(?m)^25_3 .*\n25_1 .*\n25_2 `)
	apitest.Await(t, "the three tasks", func() bool { return tasks.MatchString(expect(t, "jobs", "", 0, "", "")) })
	expect(t, "explain 25", "", exitUsage, "", "is an array: name one of its tasks, such as 25_1, 25_2, 25_3")
	expect(t, "explain 25_3", "", 0, "Job 25_3 has not ended", "")
	expect(t, "silence --for 1h --job 27", "", 0, " 25_2 ", "")
	expect(t, "silence --for 1h --job 25_3", "", 0, " 25_3 ", "")

	// The last task's real id is the array's, and yet its silence mutes no other.
	site.Send(t, apitest.Line("step", 0, `"job":"25","step":1,"values":{"loss":"NaN"}`), apitest.Line("step", 0, `"job":"25","step":2,"values":{"loss":"NaN"}`),
		apitest.Line("step", 0, `"job":"25","step":3,"values":{"loss":"NaN"}`), apitest.Line("device", 0, `"node":"n01","device":"0","values":{"gpu_xid":79}`))
	show := func(job string) string { return expect(t, "incidents "+site.Incident(t, job).Id, "", 0, "", "") }
	apitest.Await(t, "word to the first task's owner", func() bool { return strings.Contains(show("26"), "ann@example.org") })
	if last := show("25"); !strings.Contains(last, "25_3 of ann") || strings.Contains(last, "ann@example.org") {
		t.Errorf("the muted task's incident is:\n%s", last)
	}
}

func TestAnArraysSubscribersHearOfEachTaskAndATasksOfThatAlone(t *testing.T) {
	site := apitest.Start(t, "alerts: {wait: 100ms}")
	const task = `"job":%q,"array":"25","aliases":[%q],"state":"running","user":"ann","account":"vision","nodes":{%q:["0"]}`
	site.Send(t, apitest.Line("job", -time.Minute, task, "26", "25_1", "n01"), apitest.Line("job", -time.Minute, task, "25", "25_2", "n02"))
	t.Setenv("JOBWATCH_SERVER", site.URL)
	t.Setenv("JOBWATCH_TOKEN", site.Token(t, &v1.CreateTokenRequest{User: "ann", Accounts: []string{"vision"}}))
	expect(t, "subscribe 25 --email all@example.org", "", 0, "is subscribed", "")
	expect(t, "subscribe 25_2 --email last@example.org --email all@example.org", "", 0, "is subscribed", "")
	expect(t, "unsubscribe 25_2 --email all@example.org", "", 0, "is not subscribed to job 25_2", "still a recipient (subscribed to array 25)")
	expect(t, "unsubscribe 25 --email last@example.org", "", 0, "is not subscribed to job 25", "")
	if routes := expect(t, "route 25", "", 0, "all@example.org", ""); strings.Contains(routes, "last@example.org") {
		t.Errorf("the array has its last task's subscriber:\n%s", routes)
	}

	for job, node := range map[string]string{"25_1": "n01", "25_2": "n02"} {
		site.Send(t, apitest.Line("device", 0, `"node":%q,"device":"0","values":{"gpu_xid":79}`, node))
		var told string
		apitest.Await(t, "word to the array's subscriber", func() bool {
			told = expect(t, "incidents "+site.Incident(t, job).Id, "", 0, "", "")
			return strings.Contains(told, "all@example.org")
		})
		for _, text := range []string{told, expect(t, "route "+job, "", 0, "all@example.org", "No address is known for its owner, ann,")} {
			if strings.Contains(text, "last@example.org") != (job == "25_2") {
				t.Errorf("of job %s:\n%s", job, text)
			}
		}
	}
}

func TestAPBSArrayHasNoRecordOfItsOwnAndPassesNothingOnWithItsID(t *testing.T) {
	site := apitest.Start(t, "email: {domain: example.org}")
	task := func(index int, state, user string) string {
		return apitest.Line("job", 0, `"job":"88[%d].pbs","array":"88[].pbs","aliases":["88[%[1]d]"],"state":%q,"user":%q`, index, state, user)
	}
	as := func(user string) { t.Setenv("JOBWATCH_TOKEN", site.Token(t, &v1.CreateTokenRequest{User: user})) }
	t.Setenv("JOBWATCH_SERVER", site.URL)
	site.Send(t, task(1, "running", "ann"))
	as("ann")
	apitest.Await(t, "the task", func() bool { return strings.Contains(expect(t, "jobs", "", 0, "", ""), "88[1]") })
	expect(t, "subscribe 88[] --email all@example.org", "", 0, "is subscribed", "")
	expect(t, "silence --for 1h --job 88[].pbs", "", 0, "88[]", "")
	site.Send(t, task(2, "running", "ann"))
	expect(t, "route 88[2]", "", 0, "subscribed to array 88", "A silence by ann")
	expect(t, "silence list", "", 0, "88[]", "")
	as("bob")
	expect(t, "subscribe 88[] --email bob@example.org", "", exitFailed, "", "not one of yours")

	site.Send(t, task(1, "completed", "ann"), task(2, "completed", "ann"), task(7, "running", "bob"))
	apitest.Await(t, "the silence to end", func() bool { return !strings.Contains(expect(t, "route 88[7]", "", 0, "bob@example.org", ""), "muted") })
	if routes := expect(t, "route 88[7]", "", 0, "", ""); strings.Contains(routes, "all@example.org") {
		t.Errorf("another's array has the subscriber:\n%s", routes)
	}
}

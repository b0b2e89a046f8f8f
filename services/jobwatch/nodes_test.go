package main

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestNodesListsWhatNeedsAttentionAndTellsOneStory(t *testing.T) {
	site := apitest.Start(t, "alerts: {wait: 1ms}")
	site.StartJob(t, "1", "ann", "vision", "n03")
	site.StartJob(t, "2", "bob", "speech", "n03")
	var wide []string
	for n := range 40 {
		wide = append(wide, fmt.Sprintf(`"n%02d":[]`, n))
	}
	site.Send(t,
		apitest.Line("job", -time.Hour, `"job":"3","state":"completed","user":"cy","nodes":{%s}`, strings.Join(wide, ",")),
		apitest.Line("node", 0, `"node":"n01","state":"up"`),
		apitest.Line("node", 0, `"node":"n02","state":"drained","reason":"NHC: no \u001b[31m/scratch","by":"root"`),
		apitest.Line("node", 0, `"node":"n05","state":"maintenance","off":true`),
		apitest.Line("node", -time.Hour, `"node":"n03","state":"up"`),
		apitest.Line("node", 0, `"node":"n03","state":"down","reason":"Not responding"`),
		apitest.Line("job", 0, `"job":"1","state":"node_fail"`), apitest.Line("job", 0, `"job":"2","state":"requeued"`),
		apitest.Line("device", 0, `"node":"n04","device":"0","values":{"gpu_xid":79}`))
	t.Setenv("JOBWATCH_SERVER", site.URL)
	t.Setenv("JOBWATCH_TOKEN", site.Admin)
	shows := func(command, pattern string) string {
		t.Helper()
		var out string
		defer func() { t.Log(out) }()
		apitest.Await(t, pattern, func() bool {
			out = expect(t, command, "", 0, "", "")
			return regexp.MustCompile(pattern).MatchString(out)
		})
		return out
	}
	shows("nodes", `\ANODE .*\nn03 +down .* n03 is down: Not responding .*\nn04 +unknown .*GPU 0 on n04.*standing.*\nn02 +drained .*NHC: no  .31m/scratch \(by root\)\n\z`)
	shows("nodes --json", `(?m)^{"node":"n02","state":"drained","reason":"NHC.*"attention":true}$`)
	shows("nodes n03", `(?s)\An03 is down: Not responding, since .*States:.* up\n.*Incidents:.*Jobs 1 and 2: n03 is down.*Jobs:\s+started .*cy +completed.*ann .*node_fail +lost a node.*What to do:\s+Check n03's power`)
	shows("nodes n04", `Drain n04(?s).*jobwatch repaired n04`)
	shows("nodes n01", `\An01 is up, since .*by the scheduler's word. No fault is open\.`)
	expect(t, "nodes n99", "", 1, "", "no node")
	shows("incidents --node n03", `\AID .*\n.*Jobs 1 and 2: n03 is down.*\n\z`)
	shows("incidents --node n04.example.org", `\AID .*\n.*GPU 0 on n04.*\n\z`)
	expect(t, "incidents --node n01", "", 0, "", "No incidents")
	expect(t, "incidents --node n[03-04]", "", 2, "", "one node's name")

	t.Setenv("JOBWATCH_TOKEN", site.Token(t, &v1.CreateTokenRequest{User: "ann", Accounts: []string{"vision"}}))
	if out := shows("nodes n03 --json", `"user":"ann"`); strings.Contains(out, "bob") || strings.Contains(out, `"reason"`) {
		t.Errorf("a user sees %s", out)
	}
	expect(t, "nodes n02", "", 1, "", "no node")
}

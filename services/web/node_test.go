package web

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	mt "github.com/jobwatch-hpc/jobwatch/alerting/message/messagetest"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestANodesPageTellsEachVisitorTheirPart(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	const job = `"job":"303","state":%q,"name":"lost-one","user":"bob","account":"speech","nodes":{"n01":[],"n02":[]}`
	r.Send(t, apitest.Line("node", -time.Hour, `"node":"n01","state":"up"`),
		apitest.Line("job", -50*time.Minute, job, "running"), apitest.Line("job", -40*time.Minute, job, "node_fail"),
		apitest.Line("device", -72*time.Hour, `"node":"n01.example.org","device":"mlx5_1/1","values":{"net_link_up":1}`),
		apitest.Line("device", -time.Second, `"node":"n01.example.org","device":"mlx5_0/1","values":{"net_link_up":1}`))
	admin, held := bearer(r.Admin), past(1024, time.Now())
	mt.Contains(t, r.expect(t, http.StatusOK, "GET /incidents/"+r.shareNode(t).ID, "", bearer(r.ann)), `Node: <a href="../nodes/n01">`)
	held.Actions = []event.ActRecord{{Act: event.ActDrain, Node: "n01", Status: event.ActHeld, Why: "too many in an hour"}}
	apitest.Must(t, r.service.Home.Incidents.Put(t.Context(), held.ID, held))
	r.await(t, "/nodes/n01", admin, "Node n01 was not drained: too many in an hour")
	r.Send(t, apitest.Line("node", 0, `"node":"n01","state":"drained","reason":"secret-model broke <it>"`))
	for _, text := range []string{"Job 303 lost a node", "secret-model broke &lt;it&gt;", "mlx5_1/1", "grey: GPU 1"} {
		r.await(t, "/nodes/n01", admin, text)
	}
	for _, path := range []string{"/nodes/n01", "/nodes/n01.example.org"} {
		mt.Contains(t, r.expect(t, http.StatusOK, "GET "+path, "", admin), "verdict critical", "<h1>n01</h1>", "jobwatch repaired n01", "<b>standing</b>",
			"also called n01.example.org", "Node fail", "lost-one", `href="../jobs/202"`, "heard 3 days ago", "Mark repaired")
	}
	mt.Contains(t, r.expect(t, http.StatusOK, "GET /", "", admin), `<li class="critical">`, `href="./nodes/n01"`, "<b>drained</b>")
	mt.Contains(t, r.expect(t, http.StatusOK, "GET /nodes", "", admin), "1 node to look at", "secret-model broke")
	mt.Contains(t, r.expect(t, http.StatusOK, "GET /incidents?node=n02.example.org", "", admin), "Job 303 lost a node")

	page := r.await(t, "/nodes/n01", bearer(r.ann), "GPU power")
	mt.Contains(t, page, "verdict critical", "<b>drained</b>", "GPU 0")
	mt.Lacks(t, page, "secret-model", "bob", "Job 303", "jobs/202", "<b>GPU 1", "2 GPUs", "grey:", "too many", "Silence…", "Mark repaired", "Sources")
	page = r.await(t, "/nodes/n01", bearer(r.bob), "GPU power")
	mt.Contains(t, page, "verdict drained", "Job 303 lost a node")
	mt.Lacks(t, page, "broke", "GPU 0", "2 GPUs", "Xid", "jobs/101")

	eve := bearer(r.Token(t, &v1.CreateTokenRequest{User: "eve"}))
	r.expect(t, http.StatusNotFound, "GET /nodes/n01", "", eve)
	r.expect(t, http.StatusNotFound, "POST /nodes/n01/silence", "for=1h", eve)
	mt.Lacks(t, r.expect(t, http.StatusOK, "GET /nodes", "", eve), "n01")
	for _, name := range []string{"n99", "n0*", "%00", strings.Repeat("n", 5000)} {
		r.expect(t, http.StatusNotFound, "GET /nodes/"+name, "", admin)
	}
	r.expect(t, http.StatusBadRequest, "GET /nodes?condition=sick", "", admin)
}

func TestAnOperatorSilencesAndRepairsANode(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	r.shareNode(t)
	admin := bearer(r.Admin)
	r.await(t, "/nodes/n01", admin, "<b>GPU 1")
	mt.Contains(t, r.expect(t, http.StatusBadRequest, "POST /nodes/n01/silence", "for=soon&note=new+fans", admin),
		"<h1>n01</h1>", `id="mute" open`, "A silence needs a length", `value="new fans"`)
	r.expect(t, http.StatusSeeOther, "POST /nodes/n01/silence", "for=4h&note=new+fans", admin)
	page := r.await(t, "/nodes/n01", admin, "“new fans”")
	own := r.expect(t, http.StatusOK, "GET /nodes/n01", "", bearer(r.ann))
	mt.Contains(t, own, "<b>Silenced</b>")
	mt.Lacks(t, own, "End it", "new fans")
	end := "id=" + regexp.MustCompile(`name="id" value="(\w+)"`).FindStringSubmatch(page)[1]
	r.expect(t, http.StatusForbidden, "POST /nodes/n01/unsilence", end, bearer(r.ann))
	r.expect(t, http.StatusSeeOther, "POST /nodes/n01/unsilence", end, admin)
	apitest.Await(t, "the silence to end", func() bool {
		return !strings.Contains(r.expect(t, http.StatusOK, "GET /nodes/n01", "", admin), "new fans")
	})
	mt.Contains(t, r.expect(t, http.StatusBadRequest, "POST /nodes/n01/unsilence", end, admin), "has ended already")

	r.expect(t, http.StatusSeeOther, "POST /nodes/n01/repaired", "note=swapped+the+card", admin)
	r.await(t, "/nodes/n01", admin, "“swapped the card”")
	mt.Lacks(t, r.expect(t, http.StatusOK, "GET /nodes/n01", "", admin), "Open faults", "Mark repaired…", "verdict critical")
	mt.Contains(t, r.expect(t, http.StatusBadRequest, "POST /nodes/n01/repaired", "note=again", admin), "<h1>n01</h1>", "has no standing fault", `value="again"`)
}

func TestEveryTroubledNodeIsOnTheMapOrOneClickAway(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	var lines []string
	for n := 1; n <= 200; n++ {
		state := "up"
		if n%5 == 0 {
			state = "drained"
		}
		lines = append(lines, apitest.Line("node", 0, `"node":"hpc-gpu-%04d.cluster.example.org","state":%q`, n, state))
	}
	r.Send(t, lines...)
	page := r.await(t, "/", bearer(r.Admin), "200 nodes")
	mt.Contains(t, page, "<span>hpc-gpu-0033 to hpc-gpu-0064</span>", "40 drained", "160 unknown", `href="./nodes/hpc-gpu-0200.cluster.example.org">hpc-gpu-0200<`)
	if tiles := strings.Count(page, `<li class="drained">`); tiles != 40 || strings.Contains(page, `class="free"`) {
		t.Errorf("%d of 40 have a tile, or one is free", tiles)
	}
	mt.Contains(t, r.expect(t, http.StatusOK, "GET /nodes?condition=unknown", "", bearer(r.Admin)), "160 nodes", "hpc-gpu-0199")
	mt.Contains(t, r.expect(t, http.StatusOK, "GET /nodes/hpc-gpu-0199", "", bearer(r.Admin)), "verdict unknown", "never sent a sample")

	nodes := make([]access.Node, 1024)
	for n := range nodes {
		nodes[n] = access.Node{Name: fmt.Sprintf("n%d.%s", n/2, []string{"east", "west"}[n%2]), Condition: access.Critical, Attention: true}
	}
	if m := mapNodes(nodes, 0); len(m.Tiles.Shown)+m.Tiles.More != 1024 || m.Tiles.Shown[1].Label != "n0.west" {
		t.Errorf("%d tiles and %d more, the second of them %s", len(m.Tiles.Shown), m.Tiles.More, m.Tiles.Shown[1].Label)
	}
}

func TestAJobsPageNamesItsOwnNodeToAnOperator(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	const job, down = `"job":%q,"state":%q,"user":"ann","nodes":{%q:[]}`, `"node":%q,"state":"down","reason":"Not responding"`
	r.Send(t, apitest.Line("job", -time.Hour, job, "1", "running", "gpu32"), apitest.Line("job", -time.Hour, job, "2", "running", "gpu07"),
		apitest.Line("job", -time.Minute, job, "1", "node_fail", "gpu32"), apitest.Line("node", -time.Minute, down, "gpu32"),
		apitest.Line("job", 0, job, "2", "node_fail", "gpu07"), apitest.Line("node", 0, down, "gpu07"))
	r.await(t, "/incidents", bearer(r.Admin), "Jobs 1 and 2: gpu32 is down, like 1 more node")
	mt.Lacks(t, r.await(t, "/jobs/2", bearer(r.Admin), "Job 2 lost a node: gpu07 is down"), "gpu32")
}

func TestNobodyIsToldToDrainANodeThatIsDrained(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	admin, fault := bearer(r.Admin), "/incidents/"+r.shareNode(t).ID
	r.await(t, "/nodes/n01", admin, "Drain n01, save")
	r.await(t, fault, admin, "Drain n01, save")
	r.Send(t, apitest.Line("node", 0, `"node":"n01","state":"drained"`))
	mt.Lacks(t, r.await(t, "/nodes/n01", admin, "<b>Save nvidia-bug-report.sh, and reboot"), "Drain n01")
	mt.Lacks(t, r.await(t, fault, admin, "n01 is drained already. Save nvidia-bug-report.sh"), "Drain n01")
}

func TestANodeIsUnknownAsSoonAsItsJobIs(t *testing.T) {
	t.Parallel()
	r := start(t, "detectors: {telemetry_lost: {min_silence: 1s, disabled: true}}", Options{})
	r.StartJob(t, "101", "ann", "vision", "n01")
	r.Send(t, apitest.Line("device", 0, `"node":"n01","device":"0","values":{"gpu_utilization_ratio":0.9}`))
	mt.Lacks(t, r.await(t, "/nodes/n01", bearer(r.ann), "No recent samples: gpu"), "Reporting", "In use")
}

func TestNoNodeIsFreeWhileTheSchedulerIsSilent(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	admin := bearer(r.Admin)
	r.Send(t, apitest.Line("device", 0, `"node":"n01","device":"0","values":{"gpu_utilization_ratio":0}`))
	r.await(t, "/", admin, "1 free")
	r.Send(t, apitest.Line("health", 0, `"source":"scheduler","status":"failed"`))
	mt.Lacks(t, r.await(t, "/", admin, "so its use is unknown"), "1 free", `class="cell free"`)
	mt.Lacks(t, r.await(t, "/nodes/n01", admin, "why the scheduler does not answer"), ">Free<", "jobwatch agent")
	r.Send(t, apitest.Line("health", 0, `"source":"scheduler","status":"ok"`))
	r.await(t, "/", admin, "1 free")
}

package access

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/auth"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

func TestANodesCondition(t *testing.T) {
	now := time.Now()
	type scene struct {
		engine.Node
		status event.NodeStatus
		job    engine.Job
		found  []event.Finding
	}
	holds := func(s *scene, gpus ...string) { s.job.Nodes = map[string][]string{"n1": gpus} }
	hot := event.Finding{Node: "n1", Family: event.FamilyGPU, Device: "1", Severity: event.Warning}
	lost := event.Finding{Node: "n1", Effect: event.Unwatched, Severity: event.Warning}
	for name, c := range map[string]struct {
		set  func(*scene)
		want string
	}{
		"idle":                  {func(*scene) {}, "free: free free"},
		"held":                  {func(s *scene) { holds(s, "0") }, "busy: busy free"},
		"held by UUID":          {func(s *scene) { holds(s, "GPU-a"); s.Indices = map[string]string{"GPU-a": "1"} }, "busy: free busy"},
		"held, but not which":   {func(s *scene) { holds(s); s.job.GPUCount = 1 }, "busy: unknown unknown"},
		"given back":            {func(s *scene) { holds(s, "0"); s.job.Released = map[string]time.Time{"n1": now} }, "free: free free"},
		"a hot GPU":             {func(s *scene) { s.found = []event.Finding{hot} }, "warning: free warning"},
		"a gap hides no fault":  {func(s *scene) { s.found = []event.Finding{lost, hot} }, "warning: unknown warning"},
		"found silent":          {func(s *scene) { s.found = []event.Finding{lost} }, "unknown: unknown unknown"},
		"stale GPUs":            {func(s *scene) { s.Heard[event.FamilyGPU] = now.Add(-time.Hour) }, "unknown: unknown unknown"},
		"one stale GPU":         {func(s *scene) { s.Quiet = map[string]time.Time{"gpu 1": now.Add(-time.Hour)} }, "unknown: free unknown"},
		"a failing source":      {func(s *scene) { s.Sources = []engine.Source{{Status: event.StatusFailed}} }, "unknown: free free"},
		"draining":              {func(s *scene) { holds(s, "0"); s.status.State = event.NodeDrained }, "drained: busy drained"},
		"drained for its fault": {func(s *scene) { s.found, s.status.State = []event.Finding{hot}, event.NodeDrained }, "warning: drained warning"},
		"unreachable":           {func(s *scene) { s.status.Unresponsive = true }, "warning: free free"},
		"only scheduled, up":    {func(s *scene) { s.Node = engine.Node{} }, "unknown:"},
		"only scheduled, down":  {func(s *scene) { s.Node, s.status.State = engine.Node{}, event.NodeDown }, "down:"},
		"in maintenance":        {func(s *scene) { s.status.State = event.NodeMaintenance }, "maintenance: maintenance maintenance"},
	} {
		s := scene{Node: engine.Node{Name: "n1", GPUs: []string{"0", "1"}, Heard: map[event.Family]time.Time{event.FamilyGPU: now}}}
		s.status.State = event.NodeUp
		c.set(&s)
		overview := engine.Overview{Histories: map[string]jobs.NodeHistory{"n1": {{NodeStatus: s.status}}}}
		if s.Name != "" {
			overview.Nodes = []engine.Node{s.Node}
		}
		session := Session{caller: auth.Caller{Role: auth.RoleOperator, User: "ada"}}
		node := session.NodesIn(&overview, []engine.Job{s.job}, []incident.Incident{{Findings: s.found}})[0]
		var got strings.Builder
		fmt.Fprintf(&got, "%s:", node.Condition)
		for _, gpu := range node.Devices {
			fmt.Fprintf(&got, " %s", gpu.Condition)
		}
		if got.String() != c.want {
			t.Errorf("%s: got %q, want %q", name, got.String(), c.want)
		}
	}
}

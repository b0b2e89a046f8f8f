package store

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
)

func TestTheNodeFilterFindsEveryIncidentThatConcernsANode(t *testing.T) {
	ctx := t.Context()
	b, err := bus.Open(ctx, bus.Options{Dir: t.TempDir()})
	check(t, err)
	defer b.Close()
	s, err := Open(ctx, b, "", time.Hour)
	check(t, err)
	var old engine.Job
	old.Key, old.Job, old.Nodes = "4002/0", "4002", map[string][]string{}
	names, _ := hostlist.Expand("old[001-100]")
	for _, name := range names {
		old.Nodes[name] = nil
	}
	check(t, s.PutJobs(ctx, old))

	index := s.NewIndex()
	for id, fields := range map[string]string{
		"format 1":     `"jobs":[{"job":"4002","run":"4002/0","findings":[0]}],"findings":[{"kind":"training_crashed","variant":"node_failure","job":"4002"}]`,
		"device":       `"jobs":[{"job":"1","nodes":["a1","a2"],"findings":[0,1]}],"findings":[{"kind":"gpu_fault","node":"a1"},{"kind":"training_stalled","job":"1"}]`,
		"full name":    `"findings":[{"kind":"gpu_fault","node":"a1.east"}]`,
		"placed crash": `"jobs":[{"job":"2","nodes":["b1","b2"],"findings":[0]}],"findings":[{"kind":"training_crashed","job":"2","node":"b1","nodes":["b1","b2"]}]`,
		"node_fail":    `"jobs":[{"job":"3","state":"node_fail","nodes":["b1","b3"],"findings":[0]}],"findings":[{"kind":"step_slowdown","job":"3"}]`,
		"stall":        `"jobs":[{"job":"4","nodes":["c1"],"node_count":9,"node_list":"c[1-9]","findings":[0]}],"findings":[{"kind":"training_stalled","job":"4"}]`,
		"loss":         `"jobs":[{"job":"5","nodes":["c1"],"findings":[0]}],"findings":[{"kind":"loss_spike","job":"5"}]`,
	} {
		var i incident.Incident
		check(t, json.Unmarshal([]byte(`{"id":"`+id+`","state":"resolved",`+fields+`}`), &i))
		check(t, s.Incidents.Put(ctx, id, i))
		entry, err := s.Incidents.Get(ctx, id)
		check(t, err)
		index.Put(entry.Value, entry.Revision)
	}
	for node, want := range map[string][]string{
		"old001": {"format 1"}, "old100.east": {"format 1"}, "old101": nil,
		"a1": {"device", "full name"}, "a1.east": {"device", "full name"}, "a1.west": {"device"}, "a2": nil,
		"b1": {"node_fail", "placed crash"}, "b2": nil, "b3": {"node_fail"}, "c1": {"stall"}, "c9": {"stall"},
	} {
		var counted, read []string
		operator := incident.Viewer{Operator: true}
		check(t, index.Summaries(ctx, operator, Filter{Node: node}, func(s Summary) { counted = append(counted, s.ID) }))
		check(t, index.Views(ctx, operator, Filter{Node: node}, nil, func(i incident.Incident, _ Position) bool {
			read = append(read, i.ID)
			return true
		}))
		if !slices.Equal(counted, want) || !slices.Equal(read, want) {
			t.Errorf("%s has %q by its cards and %q when read, want %q", node, counted, read, want)
		}
	}
}

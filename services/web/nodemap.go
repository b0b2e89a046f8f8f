package web

import (
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// rowLength is how many nodes make a row of the map. A cluster of one row is shown node by node.
const rowLength = 32

// The states of a node or a GPU that has no fault, beside the tones.
const busy, idle = "busy", "idle"

// nodeMap gives every node a cell, and gives a tile, with its name and GPUs, to those worth a look.
type nodeMap struct {
	Rows []nodeRow
	// Tiles are the opened row's nodes, or else those in trouble.
	Tiles  some[nodeTile]
	Opened *nodeRow
	Legend []legendEntry
	Total  int
}

type nodeRow struct {
	// Number counts from 1.
	Number      int
	First, Last string
	Nodes       []nodeTile
}

type nodeTile struct {
	Name, State, Why string
	GPUs             []gpuCell
}

type gpuCell struct{ Name, State string }

type legendEntry struct {
	State, Text string
	Nodes       int
}

// faults holds the worst open finding of each node, and of each GPU.
type faults map[[2]string]*event.Finding

func faultsOf(open []incident.Incident) faults {
	worst := faults{}
	for i := range open {
		for n := range open[i].Findings {
			f := &open[i].Findings[n]
			if f.Closed || f.Job != "" || f.Severity == event.Info {
				continue
			}
			for _, key := range [][2]string{{f.Node, ""}, {f.Node, f.Device}} {
				if worst[key] == nil || f.Severity.Level() > worst[key].Severity.Level() {
					worst[key] = f
				}
			}
		}
	}
	return worst
}

func stateOf(fault *event.Finding, heard, held bool) string {
	switch {
	case fault != nil && fault.Effect != event.Unwatched:
		return severityBadge(fault.Severity).Tone
	case fault != nil || !heard:
		return unknown
	case held:
		return busy
	}
	return idle
}

func mapNodes(nodes []engine.Node, jobs []engine.Job, open []incident.Incident, openedRow int, now time.Time) nodeMap {
	worst, held := faultsOf(open), map[[2]string]bool{}
	for i := range jobs {
		for _, node := range jobs[i].NodeNames() {
			held[[2]string{node, ""}] = true
			for _, gpu := range jobs[i].GPUsOn(node) {
				held[[2]string{node, gpu}] = true
			}
		}
	}
	m := nodeMap{Total: len(nodes), Legend: []legendEntry{
		{State: critical, Text: "critical"}, {State: warning, Text: "warning"}, {State: unknown, Text: "unknown"},
		{State: busy, Text: "in use"}, {State: idle, Text: "free"},
	}}
	tiles := make([]nodeTile, len(nodes))
	for i := range nodes {
		tiles[i] = tileOf(&nodes[i], worst, held, now)
	}
	var troubled []nodeTile
	for i, entry := range m.Legend {
		for _, tile := range tiles {
			if tile.State != entry.State {
				continue
			}
			m.Legend[i].Nodes++
			if tile.Why != "" {
				troubled = append(troubled, tile)
			}
		}
	}
	if len(tiles) <= rowLength {
		m.Tiles.Shown = tiles
		return m
	}
	for row := range slices.Chunk(tiles, rowLength) {
		m.Rows = append(m.Rows, nodeRow{len(m.Rows) + 1, row[0].Name, row[len(row)-1].Name, row})
	}
	m.Tiles = first(rowLength/2, troubled)
	if openedRow >= 1 && openedRow <= len(m.Rows) {
		m.Opened = &m.Rows[openedRow-1]
		m.Tiles = some[nodeTile]{Shown: m.Opened.Nodes}
	}
	return m
}

func tileOf(node *engine.Node, worst faults, held map[[2]string]bool, now time.Time) nodeTile {
	var silent []string
	for family, at := range node.Heard {
		if now.Sub(at) > staleAfter {
			silent = append(silent, string(family))
		}
	}
	slices.Sort(silent)
	failed := slices.IndexFunc(node.Sources, func(s engine.Source) bool { return s.Status == event.StatusFailed })
	tile, whole := nodeTile{Name: node.Name}, [2]string{node.Name, ""}
	switch {
	case worst[whole] != nil:
		tile.Why = worst[whole].Headline
	case len(node.Heard) == 0:
		tile.Why = "Never heard from"
	case len(silent) > 0:
		tile.Why = "No recent samples: " + strings.Join(silent, ", ")
	case failed >= 0:
		tile.Why = "The source " + node.Sources[failed].Name + " is failing"
	}
	tile.State = stateOf(worst[whole], tile.Why == "", held[whole])
	for _, gpu := range node.GPUs {
		key := [2]string{node.Name, gpu}
		tile.GPUs = append(tile.GPUs, gpuCell{gpu, stateOf(worst[key], now.Sub(node.Heard[event.FamilyGPU]) <= staleAfter, held[key])})
	}
	return tile
}

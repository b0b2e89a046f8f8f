package web

import (
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

const (
	// rowLength is how many nodes make a row of the map. A cluster of one row is shown node by node.
	rowLength = 32
	// maxTiles is how many nodes in trouble get a tile. The list of nodes has them all.
	maxTiles = 2 * rowLength
	// shortLabel is the longest name that fits beside a row. Longer ones go above theirs.
	shortLabel = 7
)

// nodeMap gives every node a cell, and gives a tile, with its name and GPUs, to those worth a look.
type nodeMap struct {
	Rows []nodeRow
	// Tiles are the opened row's nodes, or else those in trouble.
	Tiles  some[nodeTile]
	Opened *nodeRow
	Legend []legendEntry
	Total  int
	// Long is set if a name does not fit beside its row.
	Long bool
}

type nodeRow struct {
	// Number counts from 1.
	Number      int
	First, Last string
	Nodes       []nodeTile
}

type nodeTile struct {
	*access.Node
	// Label is the name less its domain, unless another node would then have the same.
	Label string
}

type legendEntry struct {
	Condition access.Condition
	Nodes     int
}

// conditionBadge puts a node's or a device's condition into words.
func conditionBadge(c access.Condition) badge {
	switch c {
	case access.Busy:
		return badge{good, "In use"}
	case access.Free:
		return badge{good, "Free"}
	case access.Working:
		return badge{good, "Working"}
	}
	return badge{string(c), words.Capital(string(c))}
}

// troubled leaves out the nodes that are powered down, or that nothing has ever watched.
func troubled(n *access.Node) bool { return n.Attention || n.Silent }

func legendOf(nodes []access.Node) (legend []legendEntry) {
	counts := map[access.Condition]int{}
	for i := range nodes {
		counts[nodes[i].Condition]++
	}
	for _, condition := range access.Conditions() {
		if counts[condition] > 0 {
			legend = append(legend, legendEntry{condition, counts[condition]})
		}
	}
	return legend
}

func tilesOf(nodes []access.Node) []nodeTile {
	namesakes := map[string]int{}
	for i := range nodes {
		namesakes[hostlist.Short(nodes[i].Name)]++
	}
	tiles := make([]nodeTile, len(nodes))
	for i := range nodes {
		if tiles[i] = (nodeTile{&nodes[i], hostlist.Short(nodes[i].Name)}); namesakes[tiles[i].Label] > 1 || tiles[i].Label == "" {
			tiles[i].Label = nodes[i].Name
		}
	}
	return tiles
}

func mapNodes(nodes []access.Node, openedRow int) nodeMap {
	m, tiles := nodeMap{Total: len(nodes), Legend: legendOf(nodes)}, tilesOf(nodes)
	if len(tiles) <= rowLength {
		m.Tiles.Shown = tiles
		return m
	}
	for row := range slices.Chunk(tiles, rowLength) {
		m.Rows = append(m.Rows, nodeRow{len(m.Rows) + 1, row[0].Label, row[len(row)-1].Label, row})
		m.Long = m.Long || len(row[0].Label) > shortLabel
	}
	if openedRow >= 1 && openedRow <= len(m.Rows) {
		m.Opened = &m.Rows[openedRow-1]
		m.Tiles.Shown = m.Opened.Nodes
		return m
	}
	var worstFirst []nodeTile
	for _, entry := range m.Legend {
		for _, tile := range tiles {
			if tile.Condition == entry.Condition && troubled(tile.Node) {
				worstFirst = append(worstFirst, tile)
			}
		}
	}
	m.Tiles = first(maxTiles, worstFirst)
	return m
}

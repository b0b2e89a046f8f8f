package pbs

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
)

func nodeText(name, state, more string) string {
	return name + "\n     Mom = " + name + "\n     ntype = PBS\n     state = " + state + "\n" + more + "\n"
}

const nodeJSON = `{"pbs_version":"23.06.06","nodes":{"n1":{"state":"offline","comment":"a "bad" fan","resources_available":{"host":"n1"},"jobs":["1.s"]},"n1[0]":{"state":"free"}}}`

func TestStatesOfNodes(t *testing.T) {
	for _, c := range [][3]string{
		{"job-busy", "     comment = mended in May\n", "n1 up"},
		{"resv-exclusive", "     resv = R12.server\n", "n1 up"},
		{"free", "     resv = M13.server\n", "n1 up"},
		{"<various>", "", "n1 up"},
		{"Stale", "", "n1 up, not responding"},
		{"resv-exclusive", "     resv = R12.server, M13.server\n", "n1 maintenance: In a maintenance reservation"},
		{"job-busy,offline", "     comment = NHC: no /scratch\n", "n1 drained: NHC: no /scratch"},
		{"offline", "     note = Torque's word\n", "n1 drained: Torque's word"},
		{"state-unknown,down", "     comment = node down: communication closed\n", "n1 down: node down: communication closed"},
		{"down,offline", "     comment = RMA\n", "n1 drained, not responding: RMA"},
		{"down,offline", "     jobs = 12.head/0\n", "n1 down"},
		{"down,sleep", "", "n1 maintenance: Powered down"},
		{"provisioning,down", "", "n1 maintenance: Provisioning"},
		{"grumpy", "", `!in:1: node "n1": "grumpy" is not`},
	} {
		ingesttest.Want(t, ingesttest.Read(t, nodeText("n1", c[0], c[1]), Formats()...), c[2])
	}
	ingesttest.Want(t, ingesttest.Read(t, nodeJSON, Formats()...), `n1 drained: a "bad" fan`)
	ingesttest.Want(t, ingesttest.Read(t, strings.Replace(nodeJSON, "offline", "down,offline", 1), Formats()...), `n1 down: a "bad" fan`)
}

func TestAServerThatHasJustStartedHasNoNodesDown(t *testing.T) {
	changed := func(ago time.Duration) string {
		return fmt.Sprintf("     last_state_change_time = %s\n", time.Now().Add(-ago).Format(time.ANSIC))
	}
	list := nodeText("n1", "state-unknown,down", changed(0)) + nodeText("n2", "state-unknown,down", changed(time.Hour))
	dir := ingesttest.Folder(t, map[string]string{"qstat": "#!/bin/sh", "pbsnodes": "#!/bin/sh\nprintf '" + list + "'"})
	queue := Queue{Settings{Qstat: filepath.Join(dir, "qstat")}}
	if nodes, err := queue.Nodes(t.Context()); err != nil || fmt.Sprint(nodes) != "[up, not responding down]" {
		t.Errorf("got %v and %v", nodes, err)
	}
	ingesttest.WriteTree(t, dir, map[string]string{"pbsnodes": "#!/bin/sh\nprintf '" + list[:len(list)-9] + "'"})
	if nodes, err := queue.Nodes(t.Context()); err == nil {
		t.Errorf("a list that was cut short gives %v", nodes)
	}
}

func FuzzNodes(f *testing.F) { ingesttest.Fuzz(f, Formats(), nodeText("n1", "down", ""), nodeJSON) }

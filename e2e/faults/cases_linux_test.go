//go:build e2e

package faults

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

func faults() map[string]fault {
	all := map[string]fault{
		"Undisturbed":       {machines: 1, strike: harmless},
		"KilledHolder":      {machines: 3, strike: killHolder, repeats: 1},
		"FrozenHolders":     {machines: 3, strike: freezeHolders},
		"KilledNATS":        {machines: 3, strike: killNATS, repeats: 1},
		"CutNetwork":        {machines: 3, strike: cutHolder, repeats: 1},
		"EverythingKilled":  {machines: 3, strike: killEverything, outage: scaled(8*time.Second, time.Minute)},
		"FullDisk":          {machines: 1, strike: fillDisk, outage: scaled(15*time.Second, 2*time.Minute), repeats: 1},
		"AgentsReturn":      {machines: 1, prepare: moreNodes, strike: leaveAgents, outage: scaled(50*time.Second, 10*time.Minute)},
		"AgentsCutOff":      {machines: 1, prepare: patientWithNodes, strike: cutAgents, outage: scaled(25*time.Second, 10*time.Minute)},
		"WrongClock":        {machines: 1, prepare: wrongClock, strike: harmless},
		"RestoredToCluster": {machines: 1, strike: moveToCluster, outage: time.Second, repeats: 1},
		"KilledInfluxDB":    {machines: 1, prepare: startInflux, strike: killInflux},
	}
	if *soak > 0 {
		all["UndisturbedCluster"] = fault{machines: 3, strike: harmless}
		all["BrieflyFullDisk"] = fault{machines: 1, strike: fillDisk, outage: 5 * time.Second, repeats: 1}
		all["FullNATSDisk"] = fault{machines: 3, strike: fillDisk, repeats: 1}
		all["FrozenNATS"] = fault{machines: 3, strike: freezeNATS, repeats: 1}
		all["CutFromPeers"] = fault{machines: 3, strike: cutFromPeers, repeats: 1}
	}
	return all
}

func harmless(*story) func() { return func() {} }

func killHolder(s *story) func() {
	m := s.holder(alpha, "engine")
	m.server.Stop(syscall.SIGKILL)
	return func() { s.startServer(m) }
}

// freezeHolders freezes the engine's process and the outbox's, which wakes with a message that is due.
func freezeHolders(s *story) func() {
	holders := []*machine{s.holder(alpha, "engine"), s.holder(alpha, "outbox")}
	signal := func(signal syscall.Signal) {
		for _, m := range holders {
			check(s.t, m.server.Signal(signal))
		}
	}
	signal(syscall.SIGSTOP)
	// A post that was just sent is still to be refused.
	time.Sleep(time.Second)
	return func() { signal(syscall.SIGCONT) }
}

func killNATS(s *story) func() {
	m := s.machines[s.random.IntN(len(s.machines))]
	m.nats.Stop(syscall.SIGKILL)
	return func() { s.startNATS(m) }
}

func freezeNATS(s *story) func() {
	m := s.machines[s.random.IntN(len(s.machines))]
	check(s.t, m.nats.Signal(syscall.SIGSTOP))
	return func() { check(s.t, m.nats.Signal(syscall.SIGCONT)) }
}

// cutFromPeers parts the engine's machine from the other two, while nodes and commands still reach it.
func cutFromPeers(s *story) func() {
	m := s.holder(alpha, "engine")
	filter := func(rules string) {
		m.within(func() { check(s.t, exec.Command("nft", rules).Run()) })
	}
	filter(fmt.Sprintf("table ip cut { chain in { type filter hook input priority 0; iifname cable ip saddr != %[1]s drop; }; "+
		"chain out { type filter hook output priority 0; oifname cable ip daddr != %[1]s drop; }; }", s.floor.address))
	return func() { filter("delete table ip cut") }
}

// cutHolder leaves the engine's process with one NATS server, and with Slack, mail and the scheduler in reach.
func cutHolder(s *story) func() {
	m := s.holder(alpha, "engine")
	m.cut(s.t)
	return func() { m.mend(s.t) }
}

func killEverything(s *story) func() {
	for _, m := range s.machines {
		m.server.Stop(syscall.SIGKILL)
		m.nats.Stop(syscall.SIGKILL)
		m.nats = nil
	}
	for _, n := range s.nodes {
		n.agent.Stop(syscall.SIGKILL)
	}
	return func() {
		for _, n := range s.nodes {
			s.startAgent(n)
		}
		s.start()
	}
}

// fillDisk is repaired by making room, with no restart.
func fillDisk(s *story) func() {
	filler := filepath.Join(s.machines[0].dataDir, "filler")
	if os.WriteFile(filler, make([]byte, diskBytes+1), 0o600) == nil {
		s.t.Fatal("the disk did not fill")
	}
	return func() { check(s.t, os.Remove(filler)) }
}

func moreNodes(s *story) {
	for _, name := range numbered("idle", scaled(1, 20)) {
		s.addNode(alpha, name, false)
	}
}

// leaveAgents stops the server for longer than it takes to call a node lost. The agents fill their spools.
func leaveAgents(s *story) func() {
	s.machines[0].server.Stop(syscall.SIGTERM)
	return func() {
		s.start()
		s.wantSpoolsSent()
	}
}

// patientWithNodes keeps silent nodes from being called lost. That would be right, and is not part of the story.
func patientWithNodes(s *story) { s.settings += "  telemetry_lost: {min_silence: 1h}\n" }

// cutAgents leaves the server running while it hears nothing of the jobs, which must not be called stalled.
func cutAgents(s *story) func() {
	s.floor.cut(s.t)
	return func() {
		s.floor.mend(s.t)
		s.wantSpoolsSent()
	}
}

func (s *story) wantSpoolsSent() {
	for _, n := range s.nodes {
		await(s.t, func() error {
			if !strings.Contains(n.agent.Output(), `"dropped_files": 0`) {
				return fmt.Errorf("%s has not sent its spool whole", n)
			}
			return nil
		})
	}
}

// moveToCluster backs the running server up, and restores it to three new machines. The first has the old one's address.
func moveToCluster(s *story) func() {
	old, backup := s.machines[0], filepath.Join(s.Dir, "backup")
	old.within(func() { s.Run(s.t, append([]string{"backup", backup}, s.configure(old)...)...) })
	old.server.Stop(syscall.SIGKILL)
	token := s.TokenFile
	old.dataDir = s.newDisk("new")
	s.addMachines(2)
	s.TokenFile = token
	for _, m := range s.machines {
		s.startNATS(m)
	}
	old.within(func() { s.Run(s.t, append([]string{"restore", backup}, s.configure(old)...)...) })
	return s.start
}

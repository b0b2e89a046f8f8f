package kernellog_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/gpus"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/ingest/kernellog"
)

const (
	nfsLost    = "nfs: server filer not responding, still trying\n"
	nfsBack    = "nfs: server filer OK\n"
	lustreLost = "Lustre: big-fs-OST00a1-osc-ffff9a0b1c2d3000: Connection to big-fs-OST00a1 (at 10.0.0.7@o2ib) was lost; in progress operations using this service will wait for recovery to complete\n"
	lustreBack = "Lustre: big-fs-OST0003-osc-ffff9a0b1c2d3000: Connection restored to 10.0.0.7@o2ib (at 10.0.0.7@o2ib)\n"
	mlx5       = "mlx5_core 0000:3b:00.1: "
	mlx5Dead   = mlx5 + "poll_health:852:(pid 0): device's health compromised - reached miss count\n"

	slurmJob   = "/system.slice/slurmstepd.scope/job_42"
	ofJob      = ",task_memcg=" + slurmJob + "/step_batch/user/task_0,task=python3,pid=568,uid=2001\n"
	atLimit    = "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=task_0,mems_allowed=0-1,oom_memcg="
	nodeFull   = "oom-kill:constraint=CONSTRAINT_NONE,nodemask=(null),cpuset=/,mems_allowed=0,global_oom"
	killed     = ": Killed process 568 (python3) total-vm:307232kB, anon-rss:50416kB, file-rss:2956kB, shmem-rss:0kB, UID:2001 pgtables:164kB oom_score_adj:0\n"
	cgroupKill = "Memory cgroup out of memory" + killed
)

var troubles = map[string]string{
	nfsLost: "filer fs_server_lost=1",
	"nfs: server 10.0.0.9 not responding, timed out\n": "10.0.0.9 fs_calls_failed=1",
	lustreLost: "big-fs fs_server_lost=1",
	"LustreError: 167-0: home-MDT0000-mdc-ffff9a0b1c2d3000: This client was evicted by home-MDT0000; in progress operations using this service will fail.\n": "home fs_calls_failed=1",
	"LustreError: home-OST0001-osc-ffff9a0b1c2d3000: This client was evicted by home-OST0001; in progress operations using this service will fail.\n":        "home fs_calls_failed=1",

	mlx5Dead + mlx5 + "print_health_info:441:(pid 0): Health issue observed, firmware internal error, severity(3) ERROR:\n":  "0000:3b:00.1 net_adapter_fault=1",
	mlx5 + "wait_func:1176:(pid 88): CREATE_MKEY(0x200) timeout. Will cause a leak of a command resource\n":                  "0000:3b:00.1 net_adapter_fault=1",
	mlx5 + "temp_warn:173:(pid 0): High temperature on sensors with bit set 0 8000000000000000\n":                            "0000:3b:00.1 net_adapter_fault=2",
	mlx5 + "port_module:257:(pid 0): Port module event[error]: module 0, Cable error, High Temperature\n":                    "0000:3b:00.1 net_adapter_fault=2",
	mlx5 + "port_module:257:(pid 0): Port module event[error]: module 1, Cable error, Bad or shorted cable/module\n":         "0000:3b:00.1 net_adapter_fault=3",
	"mlx5_core 0000:3b:00.1 ens1f1np1: TX timeout detected\n":                                                                "0000:3b:00.1 net_adapter_fault=4",
	"mlx4_core 0000:03:00.0: Internal error detected:\n":                                                                     "0000:03:00.0 net_adapter_fault=1",
	"bnxt_en 0000:63:00.0 eno1: Detected firmware fatal condition, initiating reset\n":                                       "0000:63:00.0 net_adapter_fault=1",
	"NETDEV WATCHDOG: eno1 (i40e): transmit queue 5 timed out\n":                                                             "eno1 net_adapter_fault=4",
	"ice 0000:17:00.0 ens2f0: NETDEV WATCHDOG: CPU: 3: transmit queue 14 timed out 5120 ms\n":                                "0000:17:00.0 net_adapter_fault=4",
	atLimit + slurmJob + ofJob + cgroupKill:                                                                                  "memory job=42 node_oom_kill=2",
	atLimit + "/system.slice/slurmstepd.scope" + ofJob + cgroupKill:                                                          "memory job=42 node_oom_kill=1",
	nodeFull + ofJob + "Out of memory" + killed:                                                                              "memory job=42 node_oom_kill=1",
	"Out of memory: Kill process 9 (a.out) score 970 or sacrifice child\nKilled process 9 (a.out) total-vm:9kB\n":            "memory node_oom_kill=1",
	atLimit + "/pbs_jobs.service/jobid/77.head,task_memcg=/pbs_jobs.service/jobid/77.head,task=a,pid=1,uid=5\n" + cgroupKill: "memory job=77.head node_oom_kill=2",
	"Task in /slurm/uid_5/job_8/step_0/task_0 killed as a result of limit of /slurm/uid_5/job_8\n" + cgroupKill + cgroupKill: "memory job=8 node_oom_kill=2",
}

func TestTheKernelsWordsInEveryFormOfTheLog(t *testing.T) {
	for _, prefix := range []string{
		"", "3,912,5000123,-;", "[ 5000.000123] ", "<3>[ 5000.000123][  T812] ", "[Mon Mar  2 10:00:00 2026] ", "[  +0.000012] ",
		"kern  :err   : 2026-03-02T11:00:00,500000+01:00 ", "2026-03-02T11:00:00+0100 n01.example.org kernel: ",
		"Mar  2 10:00:00 n01 kernel: [ 5000.000123] ", "Mon 2026-03-02 10:00:00 UTC n01 kernel: ", "Mar 02 10:00:00 n01 kernel: [Mon Mar  2 10:00:00 2026] ",
	} {
		for lines, want := range troubles {
			var log strings.Builder
			for line := range strings.Lines(lines) {
				log.WriteString(prefix + line)
			}
			got := ingesttest.ReadWhole(t, format, log.String())
			ingesttest.Want(t, &got, want)
		}
	}
}

const chatter = `[  3.100000] ` + mlx5 + `firmware version: 28.39.1002
[  3.200000] ` + mlx5 + `Port module event: module 1, Cable unplugged
[  3.250000] ` + mlx5 + `port_module:257:(pid 0): Port module event[error]: module 1, Cable error, Unknown identifier
[  3.300000] ` + mlx5 + `mlx5_pcie_event:301:(pid 12): Detected insufficient power on the PCIe slot (27W).
[  3.400000] ` + mlx5 + `mlx5_cmd_out_err:838:(pid 9): ACCESS_REG(0x805) op_mod(0x1) failed, status bad operation(0x2), syndrome (0x305684), err(-22)
[  3.450000] ` + mlx5 + `print_health_info:441:(pid 0): Health issue observed, firmware internal error, severity(6) INFO:
[  3.500000] mlx5_core 0000:3b:00.1 ens1f1np1: Link down
[  4.000000] NETDEV WATCHDOG: enp0s20f0u1u6 (cdc_ether): transmit queue 0 timed out
[  4.100000] cdc_ether 1-1.6:1.0 usb0: NETDEV WATCHDOG: CPU: 2: transmit queue 0 timed out 5200 ms
[  9.000000] Lustre: Mounted big-fs-client
[ 10.000000] ` + lustreBack + `[ 11.000000] Lustre: big-fs-MDT0000: Connection restored to 5d2e (at 10.0.1.4@o2ib)
[ 12.000000] LustreError: 11-0: big-fs-MDT0000-mdc-ffff9a0b1c2d3000: operation ldlm_enqueue to node 10.0.0.2@o2ib failed: rc = -2
[ 13.000000] Lustre: 4021:0:(client.c:2295:ptlrpc_expire_one_request()) @@@ Request sent has timed out for slow reply: [sent 1772445600/real 1772445600]
[ 14.000000] LustreError: 166-1: MGC10.0.0.1@o2ib: Connection to MGS (at 10.0.0.1@o2ib) was lost; in progress operations using this service will fail
[ 20.000000] ` + lustreLost + `[ 21.000000] ` + nfsLost + `[ 22.000000] ` + nfsLost + `[ 23.000000] ` + lustreBack + `[ 49.000000] ` + nfsBack + `[ 49.100000] ` + nfsBack +
	`[ 60.000000] ` + atLimit + `/user.slice/user-5.slice,task_memcg=/user.slice/user-5.slice/session-1.scope,task=vim,pid=1,uid=5
[ 60.100000] ` + cgroupKill + `[ 61.000000] NVRM: nvAssertOkFailedNoLog: Assertion failed: Out of memory [NV_ERR_NO_MEMORY]
[ 62.000000] audit: type=1400 audit(1.2:3): apparmor="DENIED" name="kernel: ` + nfsLost + `Mar  2 10:00:00 n01 u1001[77]: ` + mlx5Dead +
	`Mar  2 10:00:00 n01 u1001[77]: kernel: ` + nfsLost

func TestWhatHealthyNodesLogIsNoEvent(t *testing.T) {
	got := ingesttest.ReadWhole(t, format, chatter)
	ingesttest.Want(t, &got)
}

func TestAServerThatStaysAwayIsLostFromTheFirstLine(t *testing.T) {
	got := ingesttest.ReadWhole(t, format, "Mar  2 10:00:00 n01 kernel: "+nfsLost+"Mar  2 10:00:01 n02 kernel: "+nfsBack+
		"Mar  2 10:00:05 n01 kernel: "+nfsLost+"Mar  2 10:04:00 n01 kernel: "+nfsBack+"Mar  2 10:04:01 n01 kernel: "+nfsBack+"Mar  2 10:04:02 n01 kernel: "+nfsLost)
	ingesttest.Want(t, &got, "filer fs_server_lost=1", "filer fs_server_lost=0", "filer fs_server_lost=1")
	if first := got.Events[0]; first.Node != "n01" || first.Time.Format(time.TimeOnly) != "10:00:00" || first.Text+"\n" != nfsLost {
		t.Errorf("got %+v", first)
	}
}

func TestLustreIsLostUntilItsLastTargetIsBack(t *testing.T) {
	lost := func(at, target string) string {
		return "Mar  2 10:" + at + " n01 kernel: " + strings.ReplaceAll(lustreLost, "00a1", target)
	}
	back := func(at, target string) string {
		return "Mar  2 10:" + at + " n01 kernel: " + strings.ReplaceAll(lustreBack, "0003", target)
	}
	const skipped = "Mar  2 10:00:10 n01 kernel: Lustre: Skipped 1 previous similar message\n"
	two := lost("00:00", "0003") + lost("00:01", "0004")
	for name, c := range map[string]struct{ log, want string }{
		"one is a blip":          {two + back("00:10", "0003") + back("06:40", "0004"), "00:01 06:40"},
		"neither is":             {two + back("02:00", "0004") + back("06:40", "0003"), "00:00 06:40"},
		"one never returns":      {two + back("00:10", "0003"), "00:01"},
		"both are blips":         {two + back("00:10", "0003") + back("00:12", "0004"), ""},
		"blips that overlap":     {lost("00:00", "0003") + lost("00:20", "0004") + back("00:25", "0003") + back("00:45", "0004"), ""},
		"a blip ends an outage":  {lost("00:00", "0003") + lost("05:00", "0004") + back("05:05", "0003") + back("05:10", "0004"), "00:00 05:10"},
		"a return was skipped":   {two + back("00:10", "0003") + skipped, ""},
		"too few were skipped":   {two + lost("00:02", "0005") + back("00:10", "0003") + skipped, "00:01"},
		"other lines were":       {two + back("00:10", "0003") + "Mar  2 10:00:10 n01 kernel: Lustre: Mounted home-client\n" + skipped, "00:01"},
		"a loss was skipped too": {two + back("00:10", "0007"), ""},
	} {
		var times []string
		for i, e := range ingesttest.ReadWhole(t, format, c.log).Events {
			if times = append(times, e.Time.Format("04:05")); e.Values[0].Number != float64(1-i) {
				t.Errorf("%s: event %d is %+v", name, i, e)
			}
		}
		if got := strings.Join(times, " "); got != c.want {
			t.Errorf("%s: lost and back at %q, want %q", name, got, c.want)
		}
	}
}

func TestANodeWithoutGPUsIsFollowedAndItsOwnNamesAreUsed(t *testing.T) {
	root := ingesttest.Folder(t, map[string]string{
		"kern.log": "", "bus/pci/devices/0000:3b:00.1/infiniband/mlx5_1/x": "", "bus/pci/devices/0000:3b:00.1/net/ens1/x": "",
		"self/mountinfo": "1 0 0:1 / /scratch rw - nfs4 filer:/scratch rw\n2 0 0:2 / /home rw - nfs filer:/home rw\n3 0 0:3 / /apps rw - nfs other:/apps rw\n",
	})
	path := filepath.Join(root, "kern.log")
	follower := kernellog.NewFollower(path, gpus.NewInventory(root), ingest.Host{Proc: root, Sys: root})
	defer follower.Close()
	log := ""
	after := func(second int64, text string, want ...string) {
		t.Helper()
		log += text
		if err := os.WriteFile(path, []byte(log), 0o644); err != nil {
			t.Fatal(err)
		}
		ingesttest.Want(t, ingesttest.Poll(t, follower, time.Unix(1e9+second, 0)), want...)
	}
	after(0, "")
	after(10, nfsLost+strings.Repeat(mlx5Dead, 1000), "mlx5_1/1 net_adapter_fault=1")
	after(30, "")
	after(40, "", "/home fs_server_lost=1", "/scratch fs_server_lost=1")
	after(50, nfsBack, "/home fs_server_lost=0", "/scratch fs_server_lost=0")
}

func FuzzTroubles(f *testing.F) {
	seeds := []string{chatter}
	for lines := range troubles {
		seeds = append(seeds, lines)
	}
	ingesttest.FuzzValid(f, seeds, format)
}

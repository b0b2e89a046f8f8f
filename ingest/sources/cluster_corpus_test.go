//go:build corpus

package sources_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/ingest/sources"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
)

var unreadClusterFiles = regexp.MustCompile(`accounting-log|sinfo-gres|squeue-Format|mmdiag|mmhealth|recovery-status`)

// clusterReadings are parts of lines, as ingesttest.Line writes them, which the manifest's values lead to.
var clusterReadings = map[string][]string{
	"edac":                                  {"mc0 node_ram_corrected_total=1 node_ram_uncorrected_total=5"},
	"pbsnodes-23.06.json":                   {"1 events\npbs up\n"},
	"pbsnodes-torque.txt":                   {"60 events", "lcg0835.gridpp.rl.ac.uk up\n"},
	"restd-25.11-node-gpus-mixed.json":      {"1 events\ngpu3 up\n"},
	"sinfo.json":                            {"4 events", "cs2.example.company.com up\n"},
	"dcmi-power.txt":                        {"host node_power_watts=167"},
	"sdr-elist.txt":                         {"Inlet Temp node_inlet_temperature_celsius=25", "Power Supply 1 node_power_supply_ok=1"},
	"sdr.txt":                               {"Ambient Temp node_inlet_temperature_celsius=20", "node_fan_rpm=2610"},
	"dell_power.json":                       {"node_power_watts=429", "node_power_supply_ok=1"},
	"dell_thermal.json":                     {"CPU1 Temp node_temperature_celsius=40", "17 events"},
	"dmtf_power.json":                       {"node_power_watts=344", "node_power_supply_ok=0"},
	"hp_thermal.json":                       {"01-Inlet Ambient node_inlet_temperature_celsius=19", "5 events"},
	"hp_thermal_ilo4.json":                  {"01-Inlet Ambient node_inlet_temperature_celsius=19", "3 events"},
	"hp_thermal_metrics.json":               {"node_inlet_temperature_celsius=19", "2 events"},
	"mmpmon-fs_io_s.txt":                    {"fs_read_bytes_total=205607400434", "fs_write_bytes_total=74839282351", "2 events"},
	"job_stats-2.14-ddn.txt":                {"es01a job=SLURM_JOB10:0:es18kxe-co-client fs_read_bytes_total=0", "16 events"},
	"lctl-llite-client-2.14.txt":            {"ai400x2 fs_metadata_ops_total=179814322 fs_metadata_seconds_total=79845.866282", "1 events"},
	"lctl-mds-2.14.txt":                     {"fs-MDT0000 fs_metadata_ops_total=1706 fs_metadata_seconds_total=0.030614"},
	"lctl-unhealthy-host.txt":               {"ai400-MDT0000 fs_metadata_ops_total="},
	"llite-stats-old.txt":                   {"fs_metadata_ops_total=638 fs_read_bytes_total=4194304"},
	"mdc-md_stats.txt":                      {"fs_metadata_ops_total=481"},
	"mdc-stats.txt":                         {"fs_metadata_ops_total=7604 fs_metadata_seconds_total=3.10343"},
	"mdt-job_stats-old.txt":                 {"job=43 fs_metadata_ops_total=1", "15 events"},
	"mdt-md_stats-2.12.txt":                 {"fs_metadata_ops_total=9557192997"},
	"ost-job_stats-2.12.txt":                {"job=cluster-testjob1 fs_read_bytes_total=4096", "2 events"},
	"ost-job_stats-empty.txt":               {"0 events"},
	"ost-job_stats-old.txt":                 {"job=24 fs_read_bytes_total=0", "35 events"},
	"failed-disk.txt":                       {"md0 node_raid_active_disks=3 node_raid_disks=4"},
	"mountstats-a.txt":                      {"fs_read_ops_total=600 fs_read_seconds_total=0.607", "4 events"},
	"mountstats-b.txt":                      {"fs_read_ops_total=1298 fs_read_seconds_total=79.407", "3 events"},
	"scontrol-job-all-gpus.txt":             {"30214#0 running node1751=0,1,2,3,4,5,6,7\n"},
	"scontrol-job-some-gpus.txt":            {"30214#0 running node1751=0,1,2,3\n"},
	"scontrol-job-no-gpus.txt":              {"30214#0 running node1751=\n"},
	"scontrol-job-main-array-job.txt":       {"30214#0 running node1751=0,1,2,3\n", "31214#0 running node1751=5,6,7\n"},
	"scontrol-job-multi-node.txt":           {"8401413#0 running node1433=0,1,2,3,4,5,6,7 ", " node1969=0,1,2,3,4,5,6,7\n"},
	"sacct-multiple-multiline.txt":          {"201729#0 failed node1083= ", "2 events"},
	"sacct-output-invalid-utf8.txt":         {"3557891#0 failed learnnode047="},
	"qstat-f-pbspro.txt":                    {"68350.mycluster#0 pending", "69301.mycluster#0 running b141= b142= b143= b144="},
	"qstat-json-23.06.json":                 {"1004.pbs#0 completed pbs="},
	"restd-24.11-job-gpus-running.json":     {"6374#0 running ia1=0,1,2,3,4,5\n"},
	"restd-24.05-job-gpus-multi-nodes.json": {"11#0 running gpu1=0,1,2,3 gpu2=0,1,2,3\n"},
	"restd-25.11-job-gpus-multi-nodes.json": {"5679#0 running gpu1=0,1,2,3 gpu2=0,1,2,3\n"},
	"qstat-f-pbspro-raw-newlines.txt":       {"549159#0 pending", "555716#0 running r1i1n15= ", "543984#0 cancelled"},
	// One of the 17 arrays is a container, which has no disks to miss.
	"mixed.txt": {"md6 node_raid_active_disks=1 node_raid_disks=2", "md7 node_raid_active_disks=3 node_raid_disks=4", "16 events"},
	// Every row is a step, which says nothing of its job's owner or state.
	"sacct-output.txt": {"0 events"},
}

var (
	expectedJobCount = regexp.MustCompile(`^(\d+) job\(s\)`)
	expectedFirstJob = regexp.MustCompile(`job (\d+): state \[?"(\w+)"\]?, nodes "([^"]*)"(?:.*start_time .*?(\d{10}))?`)
)

func readClusterFile(t *testing.T, path string) (got ingest.Collected, read bool) {
	_, err := sources.ReadPath(sources.Settings{}, ingest.File{Name: path}, &got)
	if unreadClusterFiles.MatchString(path) {
		if err == nil || !strings.Contains(err.Error(), "a format that jobwatch does not read") {
			t.Errorf("want a message that names the format, got %v", err)
		}
		return got, false
	}
	if err != nil || len(got.Problems) > 0 {
		t.Fatal(err, got.Problems)
	}
	return got, true
}

func onlyJobs(events []event.Event) []event.Event {
	return slices.DeleteFunc(slices.Clone(events), func(e event.Event) bool { return e.Type != event.TypeJob })
}

func TestCorpusSchedulerStorageAndNode(t *testing.T) {
	dir := filepath.Join(os.Getenv("JOBWATCH_CORPUS"), "telemetry")
	manifest, err := os.ReadFile(filepath.Join(dir, "manifest.tsv"))
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range regexp.MustCompile(`(?m)^((?:scheduler|storage|node)/\S+)\t.*\t(.*)$`).FindAllStringSubmatch(string(manifest), -1) {
		t.Run(row[1], func(t *testing.T) {
			got, read := readClusterFile(t, filepath.Join(dir, row[1]))
			if !read {
				return
			}
			lines := fmt.Sprintf("%d events\n", len(got.Events))
			for _, e := range got.Events {
				lines += ingesttest.Line(e) + "\n"
			}
			wanted, count := clusterReadings[filepath.Base(row[1])], expectedJobCount.FindStringSubmatch(row[2])
			if len(wanted) == 0 && count == nil {
				t.Error("nothing is expected of this file")
			}
			for _, part := range wanted {
				if !regexp.MustCompile(`\b` + regexp.QuoteMeta(part)).MatchString(lines) {
					t.Errorf("no %q in:\n%.2000s", part, lines)
				}
			}
			jobs := onlyJobs(got.Events)
			if count != nil && strconv.Itoa(len(jobs)) != count[1] {
				t.Errorf("got %d jobs, want %s", len(jobs), count[1])
			}
			if first := expectedFirstJob.FindStringSubmatch(row[2]); first != nil {
				checkExpectedJob(t, jobs, first[1], first[2], first[3], first[4])
			}
		})
	}
}

func checkExpectedJob(t *testing.T, jobs []event.Event, id, state, nodeList, started string) {
	i := slices.IndexFunc(jobs, func(e event.Event) bool { return e.Job == id })
	if i < 0 {
		t.Fatalf("job %s is missing", id)
	}
	spec := jobs[i].Spec
	nodes, _ := hostlist.Expand(nodeList)
	if !strings.EqualFold(string(spec.State), state) || spec.User == "" || started != "" && fmt.Sprint(spec.Started.Unix()) != started ||
		len(nodes) != len(spec.Nodes) || slices.ContainsFunc(nodes, func(node string) bool { return spec.Nodes[node] == nil }) {
		t.Errorf("got %+v", spec)
	}
}

// The lab saved each moment with several tools, which must agree.
func TestCorpusSlurmToolsAgree(t *testing.T) {
	dir := filepath.Join(os.Getenv("JOBWATCH_CORPUS"), "slurm-lab")
	describe := func(name string) []string {
		got, _ := readClusterFile(t, filepath.Join(dir, name))
		var lines []string
		for _, e := range onlyJobs(got.Events) {
			s := e.Spec
			lines = append(lines, fmt.Sprint(ingesttest.Line(e), s.Name, s.User, s.Account, s.Comment, s.Aliases, s.Started, s.Ended, s.Stdout, s.Stderr))
		}
		slices.Sort(lines)
		return lines
	}
	pairs := [][2]string{{"slurmrestd-jobs-running.json", "scontrol-d-oneline-running.txt"}}
	for _, moment := range []string{"running", "suspended-requeued", "restarted-cancelled", "timeout", "gaps-and-spaces", "whole-nodes"} {
		pairs = append(pairs, [2]string{"squeue-" + moment + ".json", "scontrol-d-" + moment + ".txt"})
	}
	for _, pair := range pairs {
		if a, b := describe(pair[0]), describe(pair[1]); len(a) == 0 || !slices.Equal(a, b) {
			t.Errorf("%v:\n%s\n\n%s", pair, strings.Join(a, "\n"), strings.Join(b, "\n"))
		}
	}
}

package sources

import (
	"regexp"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/amd"
	"github.com/jobwatch-hpc/jobwatch/ingest/beegfs"
	"github.com/jobwatch-hpc/jobwatch/ingest/bmc"
	"github.com/jobwatch-hpc/jobwatch/ingest/collectives"
	"github.com/jobwatch-hpc/jobwatch/ingest/edac"
	"github.com/jobwatch-hpc/jobwatch/ingest/eventlines"
	"github.com/jobwatch-hpc/jobwatch/ingest/fabric"
	"github.com/jobwatch-hpc/jobwatch/ingest/flightrec"
	"github.com/jobwatch-hpc/jobwatch/ingest/hostload"
	"github.com/jobwatch-hpc/jobwatch/ingest/kernellog"
	"github.com/jobwatch-hpc/jobwatch/ingest/lustre"
	"github.com/jobwatch-hpc/jobwatch/ingest/mdstat"
	"github.com/jobwatch-hpc/jobwatch/ingest/metrics"
	"github.com/jobwatch-hpc/jobwatch/ingest/mmpmon"
	"github.com/jobwatch-hpc/jobwatch/ingest/nfs"
	"github.com/jobwatch-hpc/jobwatch/ingest/nvidia"
	"github.com/jobwatch-hpc/jobwatch/ingest/pbs"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
	"github.com/jobwatch-hpc/jobwatch/ingest/scalars"
	"github.com/jobwatch-hpc/jobwatch/ingest/slurm"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
)

// Formats lists the file formats, in the order to try them. Training logs come last, being the loosest.
func Formats(s Settings) []ingest.Format {
	return slices.Concat(
		// A W&B file holds whatever its run printed, which another format could claim.
		[]ingest.Format{scalars.WandB(s.Model.Logs), flightrec.Format(), eventlines.List(), eventlines.Format()},
		// So does a bug report, of its host's logs.
		[]ingest.Format{readings.Plain(nvidia.BugReportFormat())},
		slurm.Formats(s.Scheduler.Slurm), pbs.Formats(),
		gpuFormats(), networkFormats(),
		[]ingest.Format{nfs.Format(), beegfs.Format()}, lustre.Formats(), mmpmon.Formats(),
		bmc.Formats(), []ingest.Format{mdstat.Format(), hostload.Format()},
		modelFormats(s),
	)
}

// allTrees lists the readers of /sys and /proc.
func allTrees() []ingest.Tree {
	return []ingest.Tree{
		fabric.InfiniBandTree(), fabric.EthernetTree(), fabric.SNMPFormat().OfFile("proc/net", "snmp"),
		lustre.Tree(), nfs.Tree(), edac.Tree(), mdstat.Tree(), hostload.Tree(),
	}
}

func gpuFormats() []ingest.Format {
	const query = "save nvidia-smi --query-gpu=timestamp,index,... --format=csv"
	return toolOutputs([]ingest.Format{
		metrics.Format(), nvidia.XMLFormat(), nvidia.TextFormat(), nvidia.CSVFormat(), nvidia.DmonFormat(), amd.Format(),
		knownButUnread("nvidia-smi's list of processes", `(?m)^[\w, ]*\bpid, [\w, ]*used_(gpu_)?memory`, "it names no job, so only the agent can use it"),
		knownButUnread("nvidia-smi's CSV without its header", `\A(\s*\d{4}/\d\d/\d\d \d\d:\d\d:\d\d\.\d{3}, .*\n){2}|\A(\s*\d[\d., ]*(, [\d.]+ ?(%|W|MiB|MHz)?){4}\r?\n){2}`,
			"its columns could be anything, so add a first line that names them, such as timestamp, index, power.draw"),
		knownButUnread("nvidia-smi's table", onlyTheTable, query),
		knownButUnread("nvidia-smi nvlink output", `(?m)^GPU \d+: .*\(UUID: .*\s+Link \d+`, "NVLink errors come from dcgm-exporter and the kernel log"),
		knownButUnread("Fabric Manager's log", `(?m)^\[\w{3} \d\d \d{4} [\d:]{8}\] \[\w+\] \[tid \d+\]`, "the kernel log has the same faults as SXids"),
		kernellog.Format(time.Now),
	})
}

// onlyTheTable is the whole of what a bare nvidia-smi prints, once or in a loop, under a prompt or two.
const onlyTheTable = `\A(.*\n){0,4}\| NVIDIA-SMI \d.*\n(\s*([|+].*|\w{3} \w{3} [\d :]+)\s*\n)*.*\s*\z`

func networkFormats() []ingest.Format {
	return toolOutputs([]ingest.Format{
		fabric.SNMPFormat(), fabric.IbstatFormat(), fabric.PerfqueryFormat(), fabric.EthtoolFormat(),
		knownButUnread("ibnetdiscover output", `(?m)^(vendid=0x|(CA|SW) +\d+ +\d+ 0x[0-9a-f]{16} )`, "save ibstat or perfquery -x"),
		knownButUnread("/proc/net/netstat", `(?m)^TcpExt: Syncookies`, "the retransmits are in /proc/net/snmp"),
	})
}

func modelFormats(s Settings) []ingest.Format {
	logs := s.Model.Logs
	return []ingest.Format{
		scalars.TensorBoard(logs), scalars.JSON(logs), collectives.Profiler(), collectives.NCCLTests(logs), scalars.CSV(logs), trainlog.Format(logs),
	}
}

var jobOutput = regexp.MustCompile(`(?i)loss["']?\s*[:= ]\s*-?\d+\.\d|Traceback \(most recent|\d(it/s|s/it)\b|\b(srun|slurmstepd): error`)

// toolOutputs lets the formats read output that was copied from a terminal. It also keeps them from claiming
// a job's log, which often begins with the output of nvidia-smi or ibstat.
func toolOutputs(formats []ingest.Format) []ingest.Format {
	for i, format := range formats {
		recognise := format.Recognise
		format.Recognise = func(head []byte) bool { return recognise(head) && !jobOutput.Match(head) }
		formats[i] = readings.Plain(format)
	}
	return formats
}

// knownButUnread recognises a format that people are likely to try, and refuses it with advice.
func knownButUnread(name, pattern, advice string) ingest.Format {
	return ingest.Unread(name, advice, regexp.MustCompile(pattern).Match)
}

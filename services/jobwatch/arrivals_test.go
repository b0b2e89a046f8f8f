package main

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/account"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

// The lines of PyTorch's releases. RANK is a rank's number in the world, and LOCAL its number in the group.
const (
	caught    = "[Rank LOCAL] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=808, OpType=ALLREDUCE, NumelIn=64, NumelOut=64, Timeout(ms)=600000) ran for 600020 milliseconds before timing out.\n"
	signed    = "[rankRANK]:[E626 06:24:44.903881913 ProcessGroupNCCL.cpp:616] "
	timeout21 = "[E ProcessGroupNCCL.cpp:474] " + caught
	timeout23 = "[rankRANK]:[E ProcessGroupNCCL.cpp:563] " + caught +
		"[rankRANK]:[E ProcessGroupNCCL.cpp:1537] [PG 1 Rank LOCAL] Timeout at NCCL work: 808, last enqueued NCCL work: 808, last completed NCCL work: 807.\n" +
		"  what():  [PG 1 Rank LOCAL] Process group watchdog thread terminated with exception: " + caught
	timeout24 = signed + caught + signed +
		"[PG 0 (default_pg) Rank LOCAL] Exception (either an error or timeout) detected by watchdog at work: 808, last enqueued NCCL work: 811, last completed NCCL work: 807.\n"
	timeout27 = signed + caught + signed +
		"[PG ID 0 PG GUID 0(default_pg) Rank LOCAL]  failure detected by watchdog at work sequence id: 808 PG status: last enqueued work: 811, last completed work: 807\n"
	signalled = signed + "[PG ID 0 PG GUID 0(default_pg) Rank RANK] Received a dump signal due to a collective timeout from  rank 3 and we will try our best to dump the debug info. " +
		"Last enqueued NCCL work: 807, last completed NCCL work: 807.This is most likely caused by incorrect usages of collectives\n"
	gloo = "[rankRANK]: Traceback (most recent call last):\n[rankRANK]:   File \"/u/train.py\", line 3, in <module>\n[rankRANK]: RuntimeError: "
)

// said has some ranks say the same lines. Each group of width ranks numbers its own.
func said(lines string, width int, ranks ...int) (text string) {
	for _, rank := range ranks {
		text += strings.NewReplacer("RANK", fmt.Sprint(rank), "LOCAL", fmt.Sprint(rank%width)).Replace(lines)
	}
	return text
}

// blamed returns what explain and replay make of some files, which must agree.
func blamed(t *testing.T, files string) string {
	t.Helper()
	tell := func(rank *int, node, advice string) string {
		if rank == nil {
			return "nobody: " + advice
		}
		return fmt.Sprintf("%d%s: %s", *rank, node, advice)
	}
	var a account.Account
	apitest.Must(t, json.Unmarshal([]byte(expect(t, "explain --json "+files, "", 0, "", "")), &a))
	explained, replayed := tell(a.Rank, a.Node, a.Advice), tell(nil, "", "")
	if lines := expect(t, "replay --json "+files, "", 0, "", ""); lines != "" {
		var i incident.Incident
		apitest.Must(t, json.Unmarshal([]byte(lines), &i))
		last := i.Findings[len(i.Findings)-1]
		replayed = tell(last.Rank, last.Node, last.Advice)
	}
	if explained != replayed {
		t.Errorf("explain says %s\nand replay %s", explained, replayed)
	}
	return explained
}

func TestTheWatchdogsLinesNameTheRankThatNeverArrived(t *testing.T) {
	tensor := strings.Replace(timeout27, "PG ID 0 PG GUID 0(default_pg)", "PG ID 5 PG GUID 107(TENSOR)", 1)
	broadcast, longer := strings.Replace(timeout27, "ALLREDUCE", "BROADCAST", 1), strings.Replace(timeout27, "NumelIn=64", "NumelIn=65", 1)
	later := strings.ReplaceAll(timeout27, "06:24", "06:50")
	const launcher = "Root Cause (first observed failure):\n[0]:\n  host      : n03\n  rank      : 1 (local_rank: 1)\n  exitcode  : -6 (pid: 9)\n  traceback : Signal 6 (SIGABRT) received by PID 9\n"
	for name, c := range map[string][2]string{
		"2.1":                         {said(timeout21, 4, 3, 1, 2), `^0: Rank 0 probably never arrived.* 3 other ranks waited in collective 808 \(allreduce\)`},
		"2.3, and its rethrown lines": {said(timeout23, 4, 4, 5, 7), `^6: `},
		"2.4":                         {said(timeout24, 8, 0, 1, 2, 3, 4, 6, 7) + launcher, `^5: `},
		"the dump signal":             {said(timeout27, 4, 0, 1, 2) + said(signalled, 4, 3), `^3: Rank 3 never arrived`},
		"a node's ranks":              {said(timeout27, 8, 0, 1, 2, 3) + said(signalled, 8, 4, 5, 6, 7), `^4: Ranks 4-7 never`},
		"a tensor group":              {said(tensor, 4, 28, 29, 30) + said(signalled, 64, 0, 27, 28, 29, 30, 31, 63), `^31: .* of group 107`},
		"two ranks":                   {"dist_world_size=2\n" + said(timeout21, 2, 1), `^0: `},
		"after a glued bar":           {" 10%|#  | 1/10 [00:01<00:09,  1.00it/s]" + said(timeout27, 4, 1) + "loading" + said(timeout27, 4, 2, 3), `^0: `},
		"another call":                {said(timeout27, 4, 0, 1, 3) + said(broadcast, 4, 2), `^2: As collective 808, 3 ranks called allreduce of size 64, and rank 2 called broadcast`},
		"another size":                {said(timeout27, 4, 0, 2, 3) + said(longer, 4, 1), `^1: .* size 65`},
		"a mismatch of two":           {said(timeout27, 2, 0) + said(broadcast, 2, 1), `^nobody: .*same calls`},
		"all arrived":                 {"world_size=4\n" + said(timeout27, 4, 0, 1, 2, 3), `^nobody: All 4 ranks entered`},
		"one line":                    {said(timeout27, 4, 1) + launcher, `^nobody: A rank waited`},
		"one node's log":              {said(timeout27, 16, 8, 9, 10, 11, 12, 13, 14, 15), `^nobody`},
		"the others were killed":      {"world_size=8\n" + said(timeout24, 8, 0, 1, 3), `^nobody`},
		"the last may not exist":      {said(timeout24, 4, 0, 1, 2), `^nobody`},
		"one waits for many":          {said(timeout27, 4, 0) + said(signalled, 4, 1, 2, 3), `^nobody`},
		"groups with one id":          {said(timeout23, 4, 1, 2, 3) + said(strings.ReplaceAll(timeout23, "=64", "=32"), 4, 4, 5, 6, 7), `^nobody: A rank waited`},
		"a pipeline":                  {said(strings.Replace(timeout27, "ALLREDUCE", "RECV", 1), 4, 1, 2, 3), `^nobody`},
		"only the signal":             {said(signalled, 4, 2), `^nobody: .*never arrived`},
		"a stuck watchdog":            {said(signed+"[Rank 2] Heartbeat monitor timed out! Process will be terminated after dumping debug info.\n", 4, 2), `^2: `},
		"an earlier hang":             {said(timeout27, 4, 0, 1, 2) + said("2026-06-26 06:3RANK:00 step RANK loss 2.0\n", 9, 5, 6, 7, 8) + said(later, 4, 1, 2, 3), `^0: `},
		"its own error":               {said(gloo+"bad\n", 4, 2) + said(timeout27, 4, 0, 1, 3), `^2: `},
		"desync debugging":            {said(timeout21, 4, 0) + "\t - [3] finished collective #807, but didn't join collective #808 (count from 1)\n", `^3: `},
		"gloo": {said(gloo+"[gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 4000ms for recv operation to complete\n", 4, 3, 0) +
			said(gloo+"[gloo/transport/tcp/pair.cc:534] Connection closed by peer [127.0.0.1]:4000\n", 4, 1), `^2: `},
		"the monitored barrier": {said(gloo+"[Rank 0]: Ranks 5 failed to pass monitoredBarrier in 4000 ms\n", 8, 0), `^5: Rank 5 never arrived`},
		"a group's own barrier": {said(gloo+"[Rank 0]: Rank 1 failed to pass monitoredBarrier in 4000 ms\n", 4, 4), `^nobody`},
	} {
		t.Run(name, func(t *testing.T) {
			if got := blamed(t, saved(t, "job.log", c[0])); !regexp.MustCompile(c[1]).MatchString(got) {
				t.Errorf("got %s", got)
			}
		})
	}
}

func TestDumpsNameTheRankThatNeverArrived(t *testing.T) {
	log := saved(t, "job.log", said(timeout27, 4, 1)) + " "
	for _, c := range []struct{ log, dumps, want string }{
		{"", "late/trace_?.gz", `^2: Rank 2 never arrived.*last collective was called in main \(train.py:31\)`},
		{"", "late/*.json.gz", `^2: Rank 2 never arrived`},
		{"", "late/trace_[013].gz", `^2: Rank 2 probably`},
		{"", "group/*", `^2: `},
		{"", "other/*", `^2: .*called broadcast of size 4 in main \(train.py:30\)`},
		{log, "late/trace_[023].gz", `^2: `},
		{"", "late/trace_0.gz", `^nobody: $`},
		{"", "healthy/*", `^nobody: $`},
	} {
		paths, _ := filepath.Glob("../../ingest/flightrec/testdata/" + c.dumps)
		if got := blamed(t, c.log+strings.Join(paths, " ")); !regexp.MustCompile(c.want).MatchString(got) {
			t.Errorf("%s gave %s", c.dumps, got)
		}
	}
	expect(t, "inspect ../../ingest/flightrec/testdata/late/trace_1.gz", "", 0, "rank 1 of job trace: waits in collective 5", "")
}

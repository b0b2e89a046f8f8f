package main

import "testing"

func TestAPolicyIsTriedOnAccounting(t *testing.T) {
	const row = "1|ann|OUT_OF_MEMORY|2026-03-02T01:00:00|2026-03-02T02:00:00"
	with, without := "JobID|User|State|Start|End|Partition\n"+row+"|debug\n", "JobID|User|State|Start|End\n"+row+"\n"
	site := " --config " + saved(t, "site.yaml", "email: {domain: example.org}")
	other := " --compare " + saved(t, "new.yaml", "email: {domain: example.org}\npolicies: [{match: {partition: debug}, mute: [training_crashed]}]")
	expect(t, "replay - --summary"+site+other, with, 0, "1 -> 0  messages", "")
	expect(t, "replay - --summary"+site+other, without, 0, "1  messages", "new.yaml fits no job")
	expect(t, "replay -"+site+other, with, 0, "1 the same", "other recipients: add --summary")
}

func TestRouteImaginesAJobOnAHostList(t *testing.T) {
	site := " --config " + saved(t, "site.yaml", "email: {domain: example.org}\npolicies: [{match: {node: n03}, mute: gpu_idle}]")
	expect(t, "route --user ann --node n[01,03-04]"+site, "", 0, "mute=gpu_idle  policy 1 (line 2)", "")
}

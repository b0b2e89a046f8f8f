package engine

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stored"
)

// This file reads the snapshots of release 9f08be0: gob, with the state inside as JSON, both under that release's Go names.
// It describes that release, so the names of kinds and fields in it never change.

func (e *Engine) readFormat1(r io.Reader) error {
	stream := stored.NewGobReader(r)
	tree, err := stream.Next()
	var h struct {
		header
		Version int    `cbor:"version"`
		Ledger  []byte `cbor:"ledger"`
	}
	if err := cmp.Or(err, stored.Convert(tree, &h)); err != nil || h.Version != 1 {
		return cmp.Or(err, errNoSnapshot)
	}
	err = e.readParts(uint64(h.Nodes), uint64(h.Jobs), func(part any) (err error) {
		var tree any
		if part == &e.state {
			tree, err = stored.ReadJSON(h.Ledger)
		} else {
			tree, err = stream.Next()
		}
		o, _ := tree.(stored.Object)
		if o == nil {
			return cmp.Or(err, errNoSnapshot)
		}
		switch part.(type) {
		case *state:
			err = migrateState(o)
		case *detect.Cluster:
			err = migrateCluster(o)
		case *nodeWatcher:
			err = migrateNode(object(o, "detectors"))
		case *jobWatcher:
			err = cmp.Or(stored.Move(o, moves("last_step>", "stepped>", "witnesses>")...), migrateJob(object(o, "detectors")))
		}
		return cmp.Or(err, stored.Convert(o, part))
	})
	if err == nil {
		e.upgradeFindings()
	}
	return err
}

// moves reads each "from>to" for stored.Move. A target that ends in a dot keeps the field's name.
func moves(all ...string) (list [][2]string) {
	for _, move := range all {
		sources, to, _ := strings.Cut(move, ">")
		for from := range strings.FieldsSeq(sources) {
			if len(to) > 1 && strings.HasSuffix(to, ".") {
				list = append(list, [2]string{from, to + from[strings.LastIndex(from, ".")+1:]})
			} else {
				list = append(list, [2]string{from, to})
			}
		}
	}
	return list
}

// object returns the object at a path, which it makes if need be.
func object(o stored.Object, path ...string) stored.Object {
	for _, key := range path {
		inner, _ := o[key].(stored.Object)
		if inner == nil {
			inner = stored.Object{}
			o[key] = inner
		}
		o = inner
	}
	return o
}

// objects returns the objects at a path that may have a *.
func objects(tree any, path string) (all []stored.Object) {
	for _, found := range stored.Find(tree, path) {
		if o, ok := found.(stored.Object); ok {
			all = append(all, o)
		}
	}
	return all
}

func migrateState(o stored.Object) error {
	for _, thread := range objects(o, "notifier.dossiers.*.threads.*") {
		thread["crashed"] = slices.Contains(stored.Find(thread, "stopped.*"), any("training_crashed"))
	}
	return stored.Move(o, moves(
		"notifier.dossiers.*.incident.recipients notifier.dossiers.*.published.recipients>",
		"notifier.inboxes.*.held.*.incident.recipients notifier.inboxes.*.held.*.digest.*.recipients>",
		"notifier.dossiers.*.threads.*.stopped>notifier.dossiers.*.threads.*.critical", "notifier.dossiers>notifier.entries")...)
}

func migrateCluster(o stored.Object) error {
	for id, waiter := range object(o, "queue", "waiting") {
		if episode, _ := stored.Take(waiter, "episode").(stored.Object); episode["finding"] != nil {
			addAlarm(o, "queue_wait", id, episode)
		}
	}
	return cmp.Or(migrateNode(object(o, "shared")), stored.Move(o, moves("shared>.", "queue>detectors.queue_wait")...))
}

func migrateNode(node stored.Object) (err error) {
	for list, family := range map[string]struct {
		name  event.Family
		moves [][2]string
	}{
		"gpus": {event.FamilyGPU, moves("activity temperature power clock reasons power_limit max_clock>detectors.gpu_throttling.",
			"throttling.clock>throttling.usual_clock", "throttling.power>throttling.usual_power", "throttling>detectors.gpu_throttling",
			"health>detectors.gpu_fault", "freshness.energy>energy.total", "freshness.digest freshness.counts>energy.", "freshness>detectors.telemetry_lost")},
		"ports": {event.FamilyNetwork, moves("retransmits>detectors.retransmit_spike", "link>detectors.link_degraded", "congestion>detectors.fabric_congestion")},
		"mounts": {event.FamilyStorage, moves("metadata>detectors.metadata_stall", "reads writes>detectors.storage_slow.",
			"space>detectors.storage_full", "read_only>detectors.storage_full.")},
		"sensors": {event.FamilyNode, moves("speed disks has_status corrected uncorrected>detectors.node_hardware.")},
	} {
		for _, device := range objects(node, list+".*") {
			err = cmp.Or(err, stored.Move(device, append(family.moves, [2]string{"device", "."})...))
			device["family"] = family.name
			migrateFaults(device)
		}
	}
	migrateFaults(node)
	return cmp.Or(err, stored.Move(node, moves("sources>detectors.telemetry_lost", "storms>detectors.metadata_stall",
		"counted_gpus>detectors.gpu_fault.counted", "counted_ports>detectors.link_degraded.counted")...))
}

func migrateFaults(subject stored.Object) {
	for _, fault := range objects(stored.Take(subject, "faults"), "*") {
		name, _ := fault["name"].(string)
		addAlarm(subject, fmt.Sprint(fault["kind"]), name, object(fault, "episode"))
	}
}

// addAlarm files a device's episode, or what is left of a job's alarm, under its kind and name.
func addAlarm(subject stored.Object, kind, name string, alarm stored.Object) {
	if stored.Take(alarm, "clearing") != nil {
		alarm["clears"] = 1
	}
	if alarm["finding"] != nil || alarm["samples"] != nil {
		object(subject, "alarms", kind)[name] = alarm
	}
}

// migrateAlarm takes a job's alarm, which kept its finding's times, steps and rank beside it.
func migrateAlarm(job stored.Object, name string, alarm any) {
	a, _ := alarm.(stored.Object)
	f, _ := a["finding"].(stored.Object)
	if f == nil {
		return
	}
	for _, key := range []string{"onset", "detected"} {
		moment := object(a, key)
		at, _ := moment["at"].(int64)
		f[key] = stats.Instant(at).Time()
		if moment["stepped"] != nil {
			f[key+"_step"] = orZero(moment["step"])
		}
	}
	if a["ranked"] != nil {
		f["rank"] = orZero(a["rank"])
	}
	addAlarm(job, fmt.Sprint(f["kind"]), name, stored.Object{
		"finding": f, "onset": orZero(object(a, "onset")["at"]), "clears": orZero(a["clear"]), "clear_since": orZero(a["clear_from"]),
	})
}

// orZero restores a number that gob left out.
func orZero(number any) any { return cmp.Or(number, any(0)) }

var format1Verdict = regexp.MustCompile(`(?s)is ([A-Z_]+)(?: \((.*)\))?(?:, with exit code (-?\d+))?\.$`)

func migrateJob(job stored.Object) error {
	for _, owner := range strings.Fields("stall crash idle model.slowdown model.non_finite model.spike model.divergence model.gradient model.ranks.all_reduce") {
		migrateAlarm(job, "", stored.Take(job, owner+".alarm"))
	}
	for _, suspect := range objects(job, "model.ranks.suspects.*") {
		migrateAlarm(job, fmt.Sprint(orZero(suspect["rank"])), stored.Take(suspect, "alarm"))
	}
	migrateAlarm(job, event.SourceSDK, stored.Take(job, "sdk.lost"))
	migrateAlarm(job, event.SourceLog, stored.Take(job, "log.lost"))
	addAlarm(job, "storage_slow", "", object(job, "starvation", "episode"))
	if match := format1Verdict.FindStringSubmatch(fmt.Sprint(stored.Take(job, "crash.verdict"))); match != nil {
		code, _ := strconv.Atoi(match[3])
		maps.Copy(object(job, "crash"), stored.Object{"state": strings.ToLower(match[1]), "reason": match[2], "exit_code": code})
	}
	migrateModel(job)
	return stored.Move(job, moves(
		"sdk.partly log.partly sdk.ranks.*.nan log.ranks.*.nan sdk.ranks.*.times log.ranks.*.times sdk.ranks.*.stack log.ranks.*.stack starvation.episode>",
		"limits sdk log gpus hosts crash.cancelled crash.cancelled_at stall.progressed>run.",
		"stall>detectors.training_stalled", "crash>detectors.training_crashed", "idle>detectors.gpu_idle", "starvation>detectors.storage_slow",
		"model.slowdown>detectors.step_slowdown", "model.non_finite>detectors.loss_nonfinite", "model.spike>detectors.loss_spike",
		"model.divergence>detectors.loss_divergence", "model.gradient>detectors.gradient_anomaly",
		"model.ranks.all_reduce>detectors.allreduce_slow", "model.ranks>detectors.straggler")...)
}

// migrateModel gives each detector of steps its own copy of what they shared, and of what the ranks kept for them.
func migrateModel(job stored.Object) {
	model, lead := object(job, "model"), "log"
	fromSDK := len(stored.Find(job, "sdk.pace.last.stepped")) > 0
	if fromSDK {
		lead = "sdk"
	}
	for name, owners := range map[string][]string{"times": {"slowdown"}, "losses": {"non_finite", "spike", "divergence"}, "norms": {"gradient"}} {
		series := object(model, name)
		series["from_sdk"] = stored.Take(series, "stale") == nil && fromSDK
		delete(model, name)
		for _, owner := range owners {
			object(model, owner)["series"] = series
		}
	}
	var streaks, levels, times []any
	for _, rank := range objects(job, lead+".ranks.*") {
		streaks, levels, times = append(streaks, object(rank, "nan")), append(levels, object(rank, "times", "level")), append(times, rank["times"])
		delete(object(rank, "times"), "level")
	}
	perRank := func(ranks []any) stored.Object { return stored.Object{"ranks": ranks, "from_sdk": fromSDK} }
	comparison := object(model, "ranks")
	object(model, "non_finite")["streaks"], comparison["levels"], comparison["times"] = perRank(streaks), perRank(levels), perRank(times)
	for _, key := range []string{"times", "pending", "judged", "known", "backlog"} {
		if comparison[key] != nil {
			object(comparison, "all_reduce")[key] = comparison[key]
		}
	}
}

// upgradeFindings adds what format 1 worked out afresh each time, and now is kept with a finding.
func (e *Engine) upgradeFindings() {
	eachFinding(reflect.ValueOf(e), incident.UpgradeFinding)
	headlines := map[[2]any]string{}
	for _, entry := range e.Notifier.Entries {
		for _, f := range entry.Incident.Findings {
			headlines[[2]any{f.Key(), f.Onset.UnixNano()}] = f.Headline
		}
	}
	for _, r := range e.Correlator.Records {
		if f := &r.Finding; f.Effect == event.Stalled {
			f.Headline = cmp.Or(headlines[[2]any{f.Key(), f.Onset.UnixNano()}], f.Headline)
		}
	}
	e.Correlator.Index(view{e})
	for _, node := range e.Nodes {
		node.Detectors.ReportOngoing(func(f event.Finding) { e.report(f, nil) })
	}
}

// eachFinding visits the findings in the exported fields, pointers, slices and maps under a value.
func eachFinding(v reflect.Value, visit func(*event.Finding)) {
	switch {
	case v.Kind() == reflect.Pointer && !v.IsNil():
		eachFinding(v.Elem(), visit)
	case v.Kind() == reflect.Slice || v.Kind() == reflect.Map:
		for _, element := range v.Seq2() {
			eachFinding(element, visit)
		}
	case v.Type() == reflect.TypeFor[event.Finding]():
		visit(v.Addr().Interface().(*event.Finding))
	case v.Kind() == reflect.Struct:
		for _, field := range stored.Fields(v.Type()) {
			eachFinding(v.FieldByIndex(field.Index), visit)
		}
	}
}

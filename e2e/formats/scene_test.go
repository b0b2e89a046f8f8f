//go:build e2e

package formats

import (
	"fmt"
	"strings"
	"time"
)

// The scene's timeline, in seconds. Stored fixtures were made from it, so what comes before upgraded must not change.
const (
	faultsBegin = 400
	upgraded    = 600
	faultsEnd   = 620
	sceneEnds   = 1000
)

// Job N belongs to the user uN.
const (
	throttledJob = "101" // has a subscriber
	linkDownJob  = "102" // muted by its owner
	slowMountJob = "103"
	deadFanJob   = "104" // its node is muted by an operator
	stalledJob   = "105" // acknowledged by its owner
	nanJob       = "106" // marked as a false alarm
	// These three are healthy until the upgrade, and then slow down for good.
	slowJob, mutedSlowJob, exemptSlowJob = "107", "108", "109"
)

// nodeOf is n01 for job 101.
func nodeOf(job string) string { return "n" + job[1:] }

func line(second int, format string, args ...any) string {
	at := time.Date(2026, 3, 2, 12, 0, second, 0, time.UTC).Format(time.RFC3339)
	return fmt.Sprintf(`{"time":%q,%s}`+"\n", at, fmt.Sprintf(format, args...))
}

func either[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}

func jobStarts() (lines string) {
	for _, job := range []string{throttledJob, linkDownJob, slowMountJob, deadFanJob, stalledJob, nanJob, slowJob, mutedSlowJob, exemptSlowJob} {
		lines += line(0, `"type":"job","job":%q,"state":"running","user":"u%s","account":"a%[2]s","nodes":{%q:["0"]}`, job, job, nodeOf(job))
	}
	return lines
}

// samples are every device's at one second. The fan of n10, which runs no job, fails and recovers before the upgrade.
func samples(second int) string {
	sick := second >= faultsBegin && second < faultsEnd
	device := func(node, name, values string, args ...any) string {
		return line(second, `"type":"device","node":%q,"device":%q,"values":{%s}`, node, name, fmt.Sprintf(values, args...))
	}
	return device(nodeOf(throttledJob), "0", `"gpu_utilization_ratio":0.98,"gpu_power_watts":%d,"gpu_temperature_celsius":%d,"gpu_sm_clock_mhz":%d,"gpu_throttle_reasons":%d`,
		600+second%7, either(sick, 91, 68), either(sick, 1230, 1980), either(sick, 32, 0)) +
		device(nodeOf(linkDownJob), "mlx5_0:1", `"net_link_up":%d,"net_link_rate_gbps":400`, either(sick, 0, 1)) +
		device(nodeOf(slowMountJob), "/scratch", `"fs_probe_seconds":%g`, either(sick, 4, 0.002)) +
		device(nodeOf(deadFanJob), "FAN1", `"node_fan_ok":%d`, either(sick, 0, 1)) +
		device("n10", "FAN2", `"node_fan_ok":%d`, either(second >= 50 && second < 100, 0, 1))
}

// progress is what the training jobs report at one even second.
func progress(second int) (lines string) {
	sick := second >= faultsBegin && second < faultsEnd
	step := func(job string, number int, loss string, seconds int) {
		lines += line(second, `"type":"step","job":%q,"step":%d,"values":{"loss":%s,"step_seconds":%d}`, job, number, loss, seconds)
	}
	if sick {
		lines += line(second, `"type":"heartbeat","job":%q,"phase":"train"`, stalledJob)
	} else {
		step(stalledJob, either(second < faultsBegin, second, second-faultsEnd+faultsBegin)/2, "2.5", 2)
	}
	step(nanJob, second/2, either(sick, `"NaN"`, "2.5"), 2)
	for _, job := range []string{slowJob, mutedSlowJob, exemptSlowJob} {
		if second < upgraded {
			step(job, second/2, "2.5", 2)
		} else if second%4 == 0 {
			step(job, upgraded/2+(second-upgraded)/4, "2.5", 4)
		}
	}
	return lines
}

// scene is the event lines from one second up to another.
func scene(from, to int) string {
	var lines strings.Builder
	for second := from; second < to; second += 2 {
		lines.WriteString(progress(second))
		if second%10 == 0 {
			lines.WriteString(samples(second))
		}
	}
	return lines.String()
}

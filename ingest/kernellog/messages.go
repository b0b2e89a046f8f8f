package kernellog

import (
	"bytes"
	"regexp"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// message is something that the kernel logs about a file system, a network adapter or memory.
type message struct {
	// marker is quick to look for, and is where pattern begins. Its first group names the device.
	marker  []byte
	pattern *regexp.Regexp
	value   event.Value
}

func says(marker, rest string, signal event.Signal, number float64) message {
	return message{[]byte(marker), regexp.MustCompile(`^` + regexp.QuoteMeta(marker) + rest), event.Value{Signal: signal, Number: number}}
}

const (
	// lustreClient is a client's connection to one target, which begins with the file system's name. The management server's holds up no I/O.
	lustreClient = `(?:Error)?: (?:\d+-[0-9a-f]+: )?([\w-]+)-((?:OST|MDT)[0-9a-f]{4})-(?:osc|mdc)-\w+: `
	// adapter follows a driver's name. An interface's name may come after the PCI address, and then the place in the driver's code.
	adapter = ` ([0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])(?: [\w.-]+)?: (?:\w+:\d+:\(pid \d+\): )?`
	badPort = `Port module event\[error\]: module \d+, Cable error, `
)

// messages are worded as in Linux and Lustre. What healthy nodes log too is left out: links that come and go,
// Lustre's single timeouts and failed calls, and mlx5's failed commands and complaints about its slot's power.
var messages = []message{
	says("nfs: server ", `(\S+) not responding, still trying`, event.FSServerLost, 1),
	says("nfs: server ", `(\S+) OK`, event.FSServerLost, 0),
	says("nfs: server ", `(\S+) not responding, timed out`, event.FSCallsFailed, 1),
	says("Lustre", lustreClient+`Connection to \S+ \(at .*\) was lost`, event.FSServerLost, 1),
	says("Lustre", lustreClient+`Connection restored to `, event.FSServerLost, 0),
	says("Lustre", lustreClient+`This client was evicted by `, event.FSCallsFailed, 1),

	says("mlx5_core", adapter+`(?:High temperature on sensors|Health issue observed, High temperature|`+badPort+`High Temperature)`, event.NetAdapterFault, event.AdapterHot),
	says("mlx5_core", adapter+badPort+`(?:Bad or shorted|Bus stuck|Power budget exceeded|One or more network ports)`, event.NetAdapterFault, event.AdapterBadCable),
	says("mlx5_core", adapter+`(?:device's health compromised|Fatal error \d+ detected|PCI slot is unavailable|health recovery failed|`+
		`Health issue observed, .*severity\([0-3]\)|.* timeout\. Will cause a leak of a command resource)`, event.NetAdapterFault, event.AdapterFailed),
	says("mlx5_core", adapter+`TX timeout detected`, event.NetAdapterFault, event.AdapterStuck),
	says("mlx4_core", adapter+`Internal error detected`, event.NetAdapterFault, event.AdapterFailed),
	says("bnxt_en", adapter+`(?:Detected firmware fatal condition|Firmware not responding)`, event.NetAdapterFault, event.AdapterFailed),
	// Any driver's interface can be stuck. Newer kernels name it before the marker, where watchdog finds it.
	says("NETDEV WATCHDOG: ", `(?:CPU: \d+|(\S+) \(\w+\)): transmit queue \d+ timed out`, event.NetAdapterFault, event.AdapterStuck),

	// A kill's first line names the cgroups. Kernels before 5.0 word it as the second pattern.
	says("oom-kill:constraint=", `\w+,nodemask=.*?,(?:oom_memcg=(.*?)|global_oom),task_memcg=(.*?),task=`, 0, 0),
	says("Task in ", `(\S+) killed as a result of limit of (\S+)`, 0, 0),
	says("Out of memory", `(?: \(oom_kill_allocating_task\))?: Kill(?:ed)? process \d+`, event.NodeOOMKill, event.OOMOfNode),
	says("Memory cgroup out of memory", `: Kill(?:ed)? process \d+`, event.NodeOOMKill, event.OOMOfJob),
}

// stamps matches all that dmesg, syslog, the journal or pdsh put before a message. Anything else there means
// that the words are only quoted, as a file's name is in an audit record.
const stamps = `^(?:[\w.-]+: )?(?:\d+,\d+,\d+,[-c+][^;]*;|[\w :.,+<>\[\]-]{0,120}\bkernel: )?(?:kern *:\w+ *: |<\d+>|\[[^\]]{0,40}\]|` + isoTime + `|\s)*`

var (
	onlyStamps = regexp.MustCompile(stamps + `$`)
	watchdog   = regexp.MustCompile(stamps + `\w+` + adapter + `$`)
	// usbWatchdog is a management controller's USB interface, which times out whenever the controller restarts.
	usbWatchdog = regexp.MustCompile(`^NETDEV WATCHDOG: \S+ \((?:cdc_|rndis)`)
)

// match finds the message that a line holds, what comes before it, and its pattern's match.
func match(line []byte) (found *message, prefix []byte, groups [][]byte) {
	line = line[:min(len(line), 2*maxText)]
	var marker []byte
	at := -1
	for i := range messages {
		m := &messages[i]
		if !bytes.Equal(m.marker, marker) {
			marker, at = m.marker, bytes.Index(line, m.marker)
		}
		if at < 0 {
			continue
		}
		prefix, groups = line[:at], m.pattern.FindSubmatch(line[at:])
		switch {
		case groups == nil:
		case m.value.Number == event.AdapterStuck && groups[1] == nil:
			if named := watchdog.FindSubmatch(prefix); named != nil {
				return m, prefix, [][]byte{groups[0], named[1]}
			}
		case onlyStamps.Match(prefix) && !usbWatchdog.Match(groups[0]):
			return m, prefix, groups
		}
	}
	return nil, nil, nil
}

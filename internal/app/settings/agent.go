package settings

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
)

// Agent holds the keys under "agent". The interval and the roots also apply to `jobwatch run`.
type Agent struct {
	// Server is the server's URL, or several with commas between them.
	Server string `yaml:"server"`
	// TokenFile holds the token that the node joins with.
	TokenFile string `yaml:"token_file"`
	// CAFile holds the authorities to trust, in place of the system's.
	CAFile string `yaml:"ca_file"`
	// Node is this node's name in the scheduler, by default the host's short name.
	Node string `yaml:"node"`
	// DataDir holds the node's credential and its spool. The default is /var/lib/jobwatch-agent/NODE, or the user's cache.
	DataDir string `yaml:"data_dir"`
	// Socket is the path of the socket for the SDKs and the commands, or off. The default is /run/jobwatch/agent.sock.
	Socket string `yaml:"socket"`
	// Interval is the time between samples.
	Interval time.Duration `yaml:"interval"`
	// SpoolMiB caps what is kept on disk while the server is away.
	SpoolMiB int64 `yaml:"spool_mib"`
	// Proc is where /proc is.
	Proc string `yaml:"proc"`
	// Sys is where /sys is.
	Sys string `yaml:"sys"`
	// LocalLogs are folders that only this node can see. The agent follows the job logs in them.
	LocalLogs []string `yaml:"local_logs"`
}

func defaultAgent() Agent {
	return Agent{Interval: 10 * time.Second, SpoolMiB: 256, Proc: "/proc", Sys: "/sys"}
}

// Validate says which key cannot work.
func (a Agent) Validate() error {
	if a.Interval < 100*time.Millisecond {
		return errors.New("interval must be at least 100ms")
	}
	if a.SpoolMiB < 1 || a.SpoolMiB > 1<<20 {
		return errors.New("spool_mib must be from 1 to 1048576")
	}
	for _, folder := range a.LocalLogs {
		if !filepath.IsAbs(folder) {
			return fmt.Errorf("local_logs must be absolute paths, and %q is not", folder)
		}
	}
	return nil
}

// Host is the machine that the sources read, under the first name that is set: the one given, the
// one in the settings, or the host's own without its domain.
func (a Agent) Host(node string) ingest.Host {
	hostname, _ := os.Hostname()
	short, _, _ := strings.Cut(hostname, ".")
	return ingest.Host{Node: cmp.Or(node, a.Node, short, "localhost"), Proc: a.Proc, Sys: a.Sys}
}

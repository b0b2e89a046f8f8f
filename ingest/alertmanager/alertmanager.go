// Package alertmanager reads what a site's Alertmanager posts to a webhook, as alerts on nodes.
package alertmanager

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

type notification struct {
	Alerts    []alert `json:"alerts"`
	Truncated int     `json:"truncatedAlerts"`
}

type alert struct {
	Status      string            `json:"status"`
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
	StartsAt    time.Time         `json:"startsAt"`
}

// Read emits an event for each alert on a node, and reports each other alert as a problem. It returns how many
// were jobwatch's own, which have come back through Alertmanager and are left out. The caller bounds r.
func Read(r io.Reader, now time.Time, sink ingest.Sink) (own int, err error) {
	body, err := io.ReadAll(r)
	if err != nil {
		return 0, err
	}
	var n notification
	if err := json.Unmarshal(body, &n); err != nil {
		return 0, fmt.Errorf("not a notification of Alertmanager's webhook: %.200s", err.Error())
	} else if n.Alerts == nil {
		return 0, errors.New(`not a notification of Alertmanager's webhook: it has no "alerts"`)
	}
	for _, a := range n.Alerts {
		if a.Labels["source"] == event.SourceService {
			own++
		} else if e, err := a.event(now); err != nil {
			sink.Problem(fmt.Errorf("alert %.80q: %w", a.Labels["alertname"], err))
		} else {
			sink.Emit(e)
		}
	}
	if n.Truncated > 0 {
		sink.Problem(fmt.Errorf("%d more alerts were cut off by the receiver's max_alerts", n.Truncated))
	}
	return own, nil
}

func (a alert) event(now time.Time) (e event.Event, err error) {
	if a.Status != "firing" && a.Status != "resolved" {
		return e, fmt.Errorf("its status %.40q is neither firing nor resolved", a.Status)
	}
	// An alert is its labels, and fmt writes a map in the order of its keys.
	id := fnv.New64a()
	fmt.Fprintf(id, "%q", a.Labels)
	e = event.Event{Type: event.TypeAlert, Time: now, Source: "alertmanager", Device: a.gpu(), Alert: &event.Alert{
		Name: line(a.Labels["alertname"], 80), ID: fmt.Sprintf("%x", id.Sum64()), Severity: severityOf(a.Labels["severity"]),
		Summary: line(first(a.Annotations, "summary", "description", "message"), event.MaxAlertBytes),
		Runbook: line(first(a.Annotations, "runbook_url", "runbook"), event.MaxAlertBytes),
		Since:   a.StartsAt.UTC(), Resolved: a.Status == "resolved",
	}}
	if e.Alert.Name == "" {
		return e, errors.New("it has no label alertname")
	}
	if e.Node, err = a.node(); err != nil {
		return e, err
	}
	return e, e.Validate()
}

// nodeLabels are tried in order. The instance is last, since an exporter may run somewhere other than what it watches.
var nodeLabels = []string{"node", "Hostname", "hostname", "nodename", "host", "exported_instance", "instance"}

// hostName starts with a letter or has one before its first dot, unlike the NUMA node that some exporters call "node".
var hostName = regexp.MustCompile(`^[\w-]*[A-Za-z][\w.-]*$`)

func (a alert) node() (string, error) {
	for _, label := range nodeLabels {
		host := strings.TrimSpace(a.Labels[label])
		if u, err := url.Parse(host); err == nil && u.Host != "" {
			host = u.Hostname()
		} else if bare, _, err := net.SplitHostPort(host); err == nil {
			host = bare
		}
		if _, err := netip.ParseAddr(host); err != nil && host != "localhost" && hostName.MatchString(host) {
			return strings.TrimSuffix(host, "."), nil
		}
	}
	return "", fmt.Errorf("it names no node: give it a host's name, not an address, in one of the labels %s", strings.Join(nodeLabels, ", "))
}

var (
	gpuIndex = regexp.MustCompile(`^\d{1,3}$`)
	gpuUUID  = regexp.MustCompile(`^GPU-[0-9a-fA-F-]{36}$`)
)

// gpu goes by the labels of NVIDIA's and AMD's exporters.
func (a alert) gpu() string {
	index, instance, uuid := first(a.Labels, "gpu", "gpu_id"), a.Labels["GPU_I_ID"], first(a.Labels, "UUID", "uuid")
	switch {
	case gpuIndex.MatchString(index) && gpuIndex.MatchString(instance):
		return index + "." + instance
	case gpuIndex.MatchString(index):
		return index
	case gpuUUID.MatchString(uuid):
		return uuid
	}
	return ""
}

func severityOf(label string) event.Severity {
	switch strings.ToLower(label) {
	case "critical", "page", "fatal", "emergency":
		return event.Critical
	case "info", "informational", "none", "debug":
		return event.Info
	}
	return event.Warning
}

func first(values map[string]string, keys ...string) (value string) {
	for _, key := range keys {
		value = cmp.Or(value, values[key])
	}
	return value
}

func line(text string, limit int) string {
	text = strings.Join(strings.Fields(event.Printable(text)), " ")
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}

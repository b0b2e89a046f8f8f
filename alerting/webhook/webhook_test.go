package webhook

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/channel"
	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	mt "github.com/jobwatch-hpc/jobwatch/alerting/message/messagetest"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var hook = recipient.Recipient{Channel: recipient.ChannelWebhook, To: "hook"}

// post sends one message to a handler, through an endpoint whose URL and key are secrets.
func post(t *testing.T, handler http.HandlerFunc) error {
	t.Helper()
	server := httptest.NewServer(handler)
	defer server.Close()
	s := Settings{URLFile: filepath.Join(t.TempDir(), "url"), SecretFile: filepath.Join(t.TempDir(), "secret")}
	for path, content := range map[string]string{s.URLFile: server.URL + "/t0ken\n", s.SecretFile: "sesame\n"} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	e, err := New("hook", s)
	if err != nil {
		t.Fatal(err)
	}
	_, err = Endpoints{"hook": e}.Send(t.Context(), mt.Composer(t).Compose(mt.Throttled(hook, notify.ReasonOpened)), nil)
	return err
}

func TestJSONIsSigned(t *testing.T) {
	err := post(t, func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mac := hmac.New(sha256.New, []byte("sesame"))
		fmt.Fprintf(mac, "%s.%s", r.Header.Get("X-Jobwatch-Timestamp"), body)
		if got, want := r.Header.Get("X-Jobwatch-Signature"), fmt.Sprintf("sha256=%x", mac.Sum(nil)); got != want {
			t.Errorf("signature %s, want %s", got, want)
		}
		var got payload
		if err := json.Unmarshal(body, &got); err != nil || got.Version != 1 || got.Incident.Cause.Kind != "gpu_throttling" {
			t.Errorf("%s: %v", body, err)
		}
	})
	if err != nil {
		t.Error(err)
	}
}

func TestAnswers(t *testing.T) {
	for _, c := range []struct {
		status     int
		retryAfter string
		permanent  bool
		atLeast    time.Duration
	}{
		{429, "120", false, 2 * time.Minute},
		{503, time.Now().Add(2 * time.Hour).UTC().Format(http.TimeFormat), false, time.Hour},
		{429, "soon", false, 0},
		{404, "", true, 0},
		{302, "", true, 0},
	} {
		err := post(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Retry-After", c.retryAfter)
			w.Header().Set("Location", "/login")
			http.Error(w, "cannot POST "+r.URL.Path, c.status)
		})
		if err == nil || channel.IsPermanent(err) != c.permanent || channel.Delay(err) < c.atLeast {
			t.Errorf("%+v: %v, after %s", c, err, channel.Delay(err))
		}
		mt.Lacks(t, fmt.Sprint(err), "t0ken")
	}
}

func TestAnUnknownNameFailsForGood(t *testing.T) {
	if _, err := (Endpoints{}).Send(t.Context(), mt.Composer(t).Compose(mt.Throttled(hook, notify.ReasonOpened)), nil); !channel.IsPermanent(err) {
		t.Errorf("got %v", err)
	}
}

func TestAlertmanagerLabelsHoldAndOnlyASeenAlertEnds(t *testing.T) {
	var thread channel.Thread
	now := time.Date(2026, 3, 2, 11, 0, 0, 0, time.UTC)
	send := func(d notify.Delivery) []alert {
		var body any
		body, thread = alertmanagerBody(mt.Composer(t).Compose(d), thread, now)
		return body.([]alert)
	}
	over := mt.Throttled(hook, notify.ReasonResolved)
	over.Reason = notify.ReasonOpened
	first := send(over)[0]
	if !first.EndsAt.After(now) {
		t.Errorf("a first alert that has already ended reaches nobody: %+v", first)
	}

	moved := mt.Throttled(hook, notify.ReasonRefreshed)
	moved.Incident.ID, moved.Incident.Cause = "merged", incident.Cause{Kind: "node_hardware", Node: "n02"}
	if got := send(moved); len(got) != 1 || !maps.Equal(got[0].Labels, first.Labels) {
		t.Errorf("after a new cause: %+v", got)
	}
	moved.Incident.Severity = event.Critical
	got := send(moved)
	if len(got) != 2 || !maps.Equal(got[0].Labels, first.Labels) || got[0].EndsAt.After(now) || got[1].Labels["severity"] != "critical" {
		t.Errorf("after a higher severity: %+v", got)
	}
}

func TestAlertmanagerGetsAllTheNodesOfACrashThatNamesNone(t *testing.T) {
	d := mt.Throttled(hook, notify.ReasonOpened)
	d.Incident.Cause, d.Incident.Findings = incident.Cause{}, []event.Finding{{Job: "1", Nodes: []string{"n01", "n02"}}}
	if got := labels(mt.Composer(t).Compose(d)); got["nodes"] != "n01,n02" || got["node"] != "" {
		t.Errorf("got %v", got)
	}
}

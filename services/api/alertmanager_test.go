package api_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestOnlyTheSitesMonitoringRaisesAlerts(t *testing.T) {
	s := apitest.Start(t, "")
	s.StartJob(t, "1", "alice", "vision", "n01")
	const placed, placeless = `{"status":"firing","labels":{"alertname":"Hot","instance":"n01:9100"}}`, `{"status":"firing","labels":{"alertname":"Watchdog"}}`
	monitoring := s.Token(t, &v1.CreateTokenRequest{Role: "prometheus"})
	for _, c := range []struct {
		token, alerts string
		status        int
		says          string
	}{
		{"", placed, http.StatusUnauthorized, ""},
		{s.Token(t, &v1.CreateTokenRequest{Role: "user", User: "alice"}), placed, http.StatusForbidden, "--prometheus"},
		{monitoring, "{", http.StatusBadRequest, "not a notification"},
		{monitoring, placeless, http.StatusUnprocessableEntity, "names no node"},
		{monitoring, placeless + "," + placed, http.StatusOK, `"taken":1,"own":0,"refused":1`},
	} {
		request, _ := http.NewRequest(http.MethodPost, s.URL+"/api/v1/alertmanager", strings.NewReader(`{"alerts":[`+c.alerts+`]}`))
		request.Header.Set("Authorization", "Bearer "+c.token)
		response, err := http.DefaultClient.Do(request)
		apitest.Must(t, err)
		body, _ := io.ReadAll(response.Body)
		response.Body.Close()
		if response.StatusCode != c.status || !strings.Contains(string(body), c.says) {
			t.Errorf("%s: got %d %s, want %d %s", c.alerts, response.StatusCode, body, c.status, c.says)
		}
	}
	if title := s.Incident(t, "1").Title; title != "Job 1: n01 has the alert Hot" {
		t.Errorf("the title is %q", title)
	}
}

//go:build e2e

package faults

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// influxURL is on the machine's own loopback.
const influxURL = "http://127.0.0.1:8086"

func startInflux(s *story) {
	m, program := s.machines[0], *s.Jobwatch
	program.Binary = filepath.Join(os.Getenv("JOBWATCH_LAB"), "tools", "bin", "influxd")
	config := s.Write(s.t, "influxdb.conf", fmt.Sprintf(`reporting-disabled = true
meta = {dir = "%[1]s/meta"}
data = {dir = "%[1]s/data", wal-dir = "%[1]s/wal"}
monitor = {store-enabled = false}
`, filepath.Join(s.Dir, "influx")))
	if s.influx == nil {
		s.settings += fmt.Sprintf("influxdb: {url: %q, raw: true}\n", influxURL)
	}
	m.within(func() { s.influx = program.Start(s.t, "run", "-config", config) })
	await(s.t, func() error {
		response, err := (&http.Client{Transport: m.transport()}).PostForm(influxURL+"/query", url.Values{"q": {"CREATE DATABASE jobwatch"}})
		if err != nil {
			return err
		}
		return response.Body.Close()
	})
}

// killInflux is repaired only when all has been told. The history must then fill in what it missed.
func killInflux(s *story) func() {
	s.influx.Stop(syscall.SIGKILL)
	return func() {
		startInflux(s)
		for _, query := range []string{
			"SELECT * FROM jobwatch_v1_incidents WHERE cluster = 'beta'", "SELECT * FROM jobwatch_v1_events WHERE cluster = 'beta'",
		} {
			await(s.t, func() error {
				rows, err := get(s.machines[0].transport(), influxURL+"/query?db=jobwatch&q="+url.QueryEscape(query))
				if err == nil && !strings.Contains(rows, "sent-too") {
					err = fmt.Errorf("%s lacks the job that crashed meanwhile: %s", query, rows)
				}
				return err
			})
		}
	}
}

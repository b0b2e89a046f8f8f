//go:build e2e

package install

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
)

// project is what docker-compose makes of the file.
type project struct {
	Services map[string]service
	Configs  map[string]struct{ Content string }
}

type service struct {
	Image            string
	Command          []string
	Environment      map[string]string
	Volumes, Configs []struct{ Type, Source, Target string }
	Ports            []struct {
		HostIP string `json:"host_ip"`
	}
	Healthcheck struct{ Test []string }
}

// readProject makes the passwords as the guide does, and returns the project with them filled in.
func readProject(t *testing.T) (p project) {
	dir := t.TempDir()
	const config = `"$1" --file "$2/docker-compose.yml" --env-file "$3/.env" config --format json`
	args := []string{inLab("tools/bin/docker-compose"), checkout, dir}
	want(t, sh(t, `touch "$3/.env"; ! `+config, args...), "set it in .env")
	makePasswords, _, _ := strings.Cut(blocks(t, "In containers")[0][1], "\n")
	sh(t, `cd "$1"; `+makePasswords, dir)
	if err := json.Unmarshal([]byte(sh(t, config, args...)), &p); err != nil {
		t.Fatal(err)
	}
	return p
}

func TestTheComposeFileIsPinnedAndPrivate(t *testing.T) {
	pinned := regexp.MustCompile(`^([a-z]+/)?[a-z]+:v?\d+\.\d+\.\d+`)
	services := readProject(t).Services
	for name, s := range services {
		if name != "jobwatch" && !pinned.MatchString(s.Image) || len(s.Healthcheck.Test) == 0 || len(s.Volumes) == 0 {
			t.Errorf("%s lacks a pinned image, a health check or a volume: %+v", name, s)
		}
		for _, port := range s.Ports {
			if port.HostIP != "127.0.0.1" {
				t.Errorf("%s is published on %q", name, port.HostIP)
			}
		}
	}
	if limits := services["influxdb"].Environment; limits["INFLUXDB_DATA_MAX_SERIES_PER_DATABASE"] != "0" || limits["INFLUXDB_DATA_MAX_VALUES_PER_TAG"] != "0" {
		t.Error("InfluxDB would one day refuse new jobs")
	}
	// The images are of the versions that the next test runs.
	number := regexp.MustCompile(`\d+\.\d+\.\d+`)
	want(t, services["nats"].Image, ":"+number.FindString(sh(t, `"$1" --version`, inWork("nats-server"))))
	want(t, read(t, checkout+"/.ci/install"),
		"mailpit="+number.FindString(services["mailpit"].Image),
		"influxd@v"+number.FindString(services["influxdb"].Image))
	want(t, read(t, checkout+"/Dockerfile"), "FROM golang:"+regexp.MustCompile(`(?m)^go (\d+\.\d+)`).FindStringSubmatch(read(t, checkout+"/go.mod"))[1])
}

// start runs a service as a plain process, with its files in their places, until its own health check passes.
func (p project) start(t *testing.T, name, program, readyURL string, imageEnv ...string) {
	s := p.Services[name]
	for _, config := range s.Configs {
		write(t, config.Target, p.Configs[config.Source].Content)
	}
	for _, volume := range s.Volumes {
		if volume.Type == "bind" {
			write(t, volume.Target, read(t, volume.Source))
		} else {
			sh(t, `mkdir -p "$1"`, volume.Target)
		}
	}
	for key, value := range s.Environment {
		imageEnv = append(imageEnv, key+"="+value)
	}
	lab.StartDaemon(t, readyURL, "env", slices.Concat(imageEnv, []string{program}, s.Command)...)
	check := slices.Clone(s.Healthcheck.Test[1:])
	if check[0] == "/"+name {
		check[0] = program
	}
	if output, err := exec.Command(check[0], check[1:]...).CombinedOutput(); err != nil {
		t.Fatalf("the health check of %s: %v\n%s", name, err, output)
	}
}

func TestTheComposeTopologyAsPlainProcesses(t *testing.T) {
	p := readProject(t)
	t.Cleanup(func() { sh(t, "rm -rf /etc/jobwatch /var/lib/jobwatch") })
	p.start(t, "nats", inWork("nats-server"), "http://127.0.0.1:8222/healthz")
	p.start(t, "mailpit", inLab("tools/bin/mailpit"), "http://127.0.0.1:8025/readyz")
	// The image's own configuration and entry point do this much.
	p.start(t, "influxdb", inLab("tools/bin/influxd"), "http://127.0.0.1:8086/ping?verbose=true",
		"INFLUXDB_META_DIR=/var/lib/influxdb/meta", "INFLUXDB_DATA_DIR=/var/lib/influxdb/data", "INFLUXDB_DATA_WAL_DIR=/var/lib/influxdb/wal")
	env := p.Services["influxdb"].Environment
	influx := func(query string) string {
		return sh(t, `curl -sf -u "$1:$2" "http://127.0.0.1:8086/query?db=$3" --data-urlencode "q=$4"`,
			env["INFLUXDB_ADMIN_USER"], env["INFLUXDB_ADMIN_PASSWORD"], env["INFLUXDB_DB"], query)
	}
	influx(fmt.Sprintf("CREATE USER %s WITH PASSWORD '%s' WITH ALL PRIVILEGES", env["INFLUXDB_ADMIN_USER"], env["INFLUXDB_ADMIN_PASSWORD"]))
	influx("CREATE DATABASE " + env["INFLUXDB_DB"])
	p.start(t, "jobwatch", built("binary"), "http://127.0.0.1:8420/readyz")

	var events strings.Builder
	start := time.Now().Add(-10 * time.Minute)
	at := func(step int) string { return start.Add(time.Duration(step) * 10 * time.Second).Format(time.RFC3339) }
	fmt.Fprintf(&events, `{"type":"job","time":%q,"job":"7","state":"running","user":"u1001","account":"vision"}`+"\n", at(0))
	for step, loss := range slices.Concat(slices.Repeat([]string{"2.3"}, 50), slices.Repeat([]string{`"NaN"`}, 10)) {
		fmt.Fprintf(&events, `{"type":"step","time":%q,"job":"7","step":%d,"values":{"loss":%s}}`+"\n", at(step), step, loss)
	}
	sh(t, `"$1" send --token-file /var/lib/jobwatch/admin.token - <<< "$2"`, built("binary"), events.String())
	awaitMail(t, &lab.Mailpit{URL: "http://127.0.0.1:8025"}, "u1001@example.org", "NaN")
	lab.Await(t, "history in InfluxDB", func() bool { return strings.Contains(influx("SHOW MEASUREMENTS"), `"values"`) })
}

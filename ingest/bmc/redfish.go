package bmc

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/tool"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	redfishName = "redfish"
	// maxResourceBytes is a hundred times the size of a large chassis's report.
	maxResourceBytes = 8 << 20
)

var (
	anyResource    = regexp.MustCompile(`"@odata\.(id|type)"\s*:\s*"(/redfish/|#)`)
	sensorResource = regexp.MustCompile(`"(Fans|Temperatures|PowerSupplies|PowerControl|TemperatureReadingsCelsius)"\s*:\s*\[|"#(Fan|PowerSupply)\.v`)
	objectStart    = regexp.MustCompile(`(?m)^\s*\{\s*"`)
)

func isRedfish(head []byte) bool { return objectStart.Match(head) && sensorResource.Match(head) }

// resource has the fields of every schema that is read, and of their members.
type resource struct {
	Type                                    string `json:"@odata.type"`
	Name, FanName, DeviceName               string
	PhysicalContext, ReadingUnits, Units    string
	Status                                  struct{ State, Health string }
	Reading, CurrentReading, ReadingCelsius optional
	ReadingRPM, PowerConsumedWatts          optional
	SpeedPercent                            struct{ Reading, SpeedRPM optional }

	Fans, Temperatures, TemperatureReadingsCelsius []resource
	PowerSupplies, PowerControl, Members           []resource
}

// optional is a number that may be null, or of another type.
type optional struct {
	value float64
	set   bool
}

func (o *optional) UnmarshalJSON(data []byte) error {
	o.set = string(data) != "null" && json.Unmarshal(bytes.Trim(data, `"`), &o.value) == nil
	return nil
}

func (o optional) into(values *event.Values, signal event.Signal, scale float64) {
	if o.set {
		values.Set(signal, o.value/scale)
	}
}

func readRedfish(r io.Reader, file ingest.File, sink ingest.Sink) error {
	content, err := ingest.ReadAll(r, file, "resource", maxResourceBytes)
	start := objectStart.FindIndex(content)
	if start == nil {
		return cmp.Or(err, file.Errorf(0, "there is no JSON"))
	}
	// A prompt or HTTP's headers may come first, and more resources after.
	decoder := json.NewDecoder(bytes.NewReader(content[start[0]:]))
	for offset := start[0]; bytes.HasPrefix(bytes.TrimSpace(content[offset:]), []byte("{")); offset = start[0] + int(decoder.InputOffset()) {
		var top resource
		err := decoder.Decode(&top)
		// Vendors differ in the types of fields, and the others are still decoded.
		if _, mistyped := errors.AsType[*json.UnmarshalTypeError](err); err != nil && !mistyped {
			at := len(content)
			if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
				at = min(at, start[0]+int(syntax.Offset))
			}
			return file.Errorf(1+bytes.Count(content[:at], []byte("\n")), "the JSON is broken or cut short: %w", err)
		}
		top.emit(newSensors(redfishName, sink))
	}
	return nil
}

func (r *resource) emit(report *sensors) {
	each := func(members []resource, read func(*resource) event.Values) {
		for i := range members {
			var values event.Values
			if state := members[i].Status.State; state != "Absent" && state != "Disabled" {
				values = read(&members[i])
			}
			report.emit(members[i].name(), values)
		}
	}
	// In the newer schemas, each fan and supply is a resource of its own.
	for _, member := range append(r.Members, *r) {
		if strings.HasPrefix(member.Type, "#Fan.") {
			r.Fans = append(r.Fans, member)
		} else if strings.HasPrefix(member.Type, "#PowerSupply.") {
			r.PowerSupplies = append(r.PowerSupplies, member)
		}
	}
	each(r.Fans, (*resource).fan)
	each(append(r.Temperatures, r.TemperatureReadingsCelsius...), (*resource).thermometer)
	each(r.PowerSupplies, (*resource).supply)
	if len(r.PowerControl) > 0 {
		// The first entry is the whole chassis, and any others are its parts.
		var values event.Values
		r.PowerControl[0].PowerConsumedWatts.into(&values, event.NodePower, 1)
		report.emit("host", values)
	}
}

func (r *resource) name() string { return cmp.Or(r.Name, r.FanName, r.DeviceName, "sensor") }

func (r *resource) fan() (values event.Values) {
	speed := cmp.Or(r.Reading, r.CurrentReading)
	switch cmp.Or(r.ReadingUnits, r.Units) {
	case "Percent":
		speed.into(&values, event.NodeFanDuty, 100)
	case "RPM":
		speed.into(&values, event.NodeFanSpeed, 1)
	}
	cmp.Or(r.ReadingRPM, r.SpeedPercent.SpeedRPM).into(&values, event.NodeFanSpeed, 1)
	r.SpeedPercent.Reading.into(&values, event.NodeFanDuty, 100)
	// "Warning" means that the speed has crossed its first threshold. The fan still turns, so only "Critical" is a failure.
	if r.Status.Health != "" {
		values.Set(event.NodeFanOK, ingest.Flag(r.Status.Health != "Critical"))
	}
	return values
}

func (r *resource) thermometer() (values event.Values) {
	cmp.Or(r.ReadingCelsius, r.Reading, r.CurrentReading).into(&values, temperature(r.name(), r.PhysicalContext == "Intake"), 1)
	return values
}

// supply counts a warning as a failure, because that is how some vendors report lost input.
func (r *resource) supply() (values event.Values) {
	if r.Status.Health != "" {
		values.Set(event.NodePowerSupplyOK, ingest.Flag(strings.EqualFold(r.Status.Health, "OK")))
	}
	return values
}

// RedfishSettings turn on the live Redfish source. No address is ever guessed.
type RedfishSettings struct {
	// Disabled turns the source off.
	Disabled bool `yaml:"disabled"`
	// URL is the chassis, such as https://{node}-bmc/redfish/v1/Chassis/1. {node} stands for the node's name.
	URL string `yaml:"url"`
	// User is an account that may read the sensors.
	User string `yaml:"user"`
	// PasswordFile holds that account's password.
	PasswordFile string `yaml:"password_file"`
	// CAFile holds the certificates to trust, such as the controller's own.
	CAFile string `yaml:"ca_file"`
	// Interval is the time between readings, one minute by default.
	Interval time.Duration `yaml:"interval"`
}

func (s RedfishSettings) chassis(node string) string {
	return strings.TrimRight(strings.ReplaceAll(s.URL, "{node}", node), "/")
}

// Validate checks the URL.
func (s RedfishSettings) Validate() error {
	u, err := url.Parse(s.chassis("node"))
	if s.URL != "" && (err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Host == "" || u.User != nil) {
		return errors.New("url must look like https://{node}-bmc/redfish/v1/Chassis/1, with no password in it")
	}
	return nil
}

// Redfish asks the node's controller over HTTP.
func Redfish(s RedfishSettings, host ingest.Host) ingest.Source {
	chassis := s.chassis(host.Node)
	return tool.Source(redfishName, cmp.Or(s.Interval, defaultInterval), func(ctx context.Context, sink ingest.Sink) error {
		client, err := s.client()
		if err != nil {
			return err
		}
		defer client.CloseIdleConnections()
		found := false
		// Newer controllers serve ThermalSubsystem and PowerSubsystem in place of Thermal and Power.
		for _, resources := range [][]string{
			{"Thermal", "Power"},
			{"ThermalSubsystem/ThermalMetrics", "ThermalSubsystem/Fans?$expand=.", "PowerSubsystem/PowerSupplies?$expand=."},
		} {
			for _, resource := range resources {
				err := s.get(ctx, client, chassis+"/"+resource, sink)
				if err != nil && !errors.Is(err, errNoResource) {
					return err
				}
				found = found || err == nil
			}
			if found {
				return nil
			}
		}
		return fmt.Errorf("%s has no sensors: url must name a chassis", chassis)
	})
}

var errNoResource = errors.New("no such resource")

func (s RedfishSettings) client() (*http.Client, error) {
	config := &tls.Config{}
	if s.CAFile != "" {
		certificates, err := os.ReadFile(s.CAFile)
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(certificates) {
			return nil, cmp.Or(err, fmt.Errorf("%s holds no certificate", s.CAFile))
		}
	}
	return &http.Client{Transport: &http.Transport{TLSClientConfig: config}, Timeout: 30 * time.Second,
		// Some controllers redirect to the same path with a slash added.
		CheckRedirect: func(next *http.Request, via []*http.Request) error {
			if len(via) > 2 || next.URL.Host != via[0].URL.Host || next.URL.Scheme != via[0].URL.Scheme {
				return http.ErrUseLastResponse
			}
			return nil
		},
	}, nil
}

func (s RedfishSettings) get(ctx context.Context, client *http.Client, address string, sink ingest.Sink) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Accept", "application/json")
	if s.PasswordFile != "" {
		password, err := os.ReadFile(s.PasswordFile)
		if err != nil {
			return err
		}
		request.SetBasicAuth(s.User, strings.TrimRight(string(password), "\r\n"))
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		return readRedfish(response.Body, ingest.File{Name: address}, sink)
	case http.StatusNotFound, http.StatusNotImplemented:
		return errNoResource
	}
	return fmt.Errorf("%s answered %s", address, response.Status)
}

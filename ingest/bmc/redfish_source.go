package bmc

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/tool"
)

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
		// Newer controllers have the subsystems in place of the first two.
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

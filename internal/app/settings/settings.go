// Package settings reads the settings file, and puts together the settings that each package owns.
package settings

import (
	"errors"
	"fmt"
	"net/url"

	"go.uber.org/zap/zapcore"

	"github.com/jobwatch-hpc/jobwatch/alerting/action"
	"github.com/jobwatch-hpc/jobwatch/alerting/channels"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/detectors"
	"github.com/jobwatch-hpc/jobwatch/detectors/rule"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/ingest/directory"
	"github.com/jobwatch-hpc/jobwatch/ingest/sources"
	"github.com/jobwatch-hpc/jobwatch/internal/diagnosis"
	"github.com/jobwatch-hpc/jobwatch/internal/history"
)

// Settings are the whole file. Every key is optional.
type Settings struct {
	// PublicURL is the base of every link in an alert, by default the listen address.
	PublicURL string `yaml:"public_url"`
	// Cluster names the cluster of events that name none.
	Cluster  string            `yaml:"cluster"`
	Alerting route.Settings    `yaml:",inline"`
	Channels channels.Settings `yaml:",inline"`
	// Directory looks up the addresses of owners and coordinators.
	Directory directory.Settings `yaml:"directory"`
	Detectors detectors.Settings `yaml:"detectors"`
	// Rules are the site's own kinds, each a condition over signals. See [Rules](rules.md).
	Rules rule.List `yaml:"rules"`
	// Diagnoses are the site's own ways for a job to die, which are tried before the built-in ones.
	Diagnoses diagnosis.Rows   `yaml:"diagnoses"`
	Actions   action.Settings  `yaml:"actions"`
	Sources   sources.Settings `yaml:"sources"`
	Server    Server           `yaml:",inline"`
	API       API              `yaml:"api"`
	Web       Web              `yaml:"web"`
	Agent     Agent            `yaml:"agent"`
	Log       Log              `yaml:"log"`
	InfluxDB  history.Settings `yaml:"influxdb"`

	// Idle names the keys of the file that are valid but can have no effect.
	Idle []string `yaml:"-"`
}

// Log says what goes to standard error.
type Log struct {
	// Level is the least that is logged: debug, info (the default for serve and agent), warn or error.
	Level *zapcore.Level `yaml:"level"`
	// JSON writes one object a line.
	JSON bool `yaml:"json"`
}

// Default returns the settings of a site that has set nothing.
func Default() Settings {
	return Settings{
		Server: defaultServer(), API: defaultAPI(), Web: defaultWeb(), Agent: defaultAgent(), Directory: directory.DefaultSettings(),
		Alerting: route.DefaultSettings(), Detectors: detectors.DefaultSettings(), Actions: action.DefaultSettings(),
	}
}

// Validate checks the keys that no other package owns.
func (s Settings) Validate() error {
	if err := s.Actions.Check(s.Engine().Detectors.Catalog()); err != nil {
		return err
	}
	if s.PublicURL == "" {
		return nil
	}
	u, err := url.Parse(s.PublicURL)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return fmt.Errorf("public_url %q must be an address such as https://jobwatch.example.org", s.PublicURL)
	}
	if u.RawQuery != "" || u.Fragment != "" || u.User != nil {
		return errors.New("public_url cannot have a query, a fragment or a password")
	}
	return nil
}

// Routing returns the alerting settings, with what they must know of the channels and links.
func (s Settings) Routing() route.Settings {
	routing := s.Alerting
	routing.Site = s.Channels.Site(s.PublicURL)
	routing.Site.Kinds = s.Detectors.Catalog().Names()
	routing.Site.Directory = len(s.Directory.Command) > 0
	return routing
}

// Engine returns all that an engine needs.
func (s Settings) Engine() engine.Settings {
	s.Detectors.TrainingCrashed.Diagnoses = s.Diagnoses
	return engine.Settings{Cluster: s.Cluster, Detectors: s.Detectors, Alerting: s.Routing(), Actions: s.Actions}
}

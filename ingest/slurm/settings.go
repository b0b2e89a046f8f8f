package slurm

import (
	"errors"
	"net/url"
	"regexp"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Settings say how to reach Slurm. With none, squeue is looked for in PATH.
type Settings struct {
	// Disabled ignores Slurm, as on a PBS cluster that has its commands installed.
	Disabled bool `yaml:"disabled"`
	// Squeue is the path of squeue. sacctmgr is looked for beside it.
	Squeue string `yaml:"squeue"`
	// URL selects slurmrestd instead of squeue: http://host:6820, https://host or unix:///path/of/socket.
	URL string `yaml:"url"`
	// APIVersion is slurmrestd's, such as v0.0.41. By default it is the newest that answers.
	APIVersion string `yaml:"api_version"`
	// User is the name that goes with the token.
	User string `yaml:"user"`
	// TokenFile holds slurmrestd's token, as scontrol token prints it. It is read for every request.
	TokenFile string `yaml:"token_file"`
	// GPUIndex says what Slurm's GPU index is: "nvml" (the default) as in nvidia-smi, or "minor" for N in /dev/nvidiaN.
	GPUIndex string `yaml:"gpu_index"`
}

var apiVersion = regexp.MustCompile(`^v\d+\.\d+\.\d+$`)

// Validate checks the values that have a fixed form.
func (s Settings) Validate() error {
	if s.GPUIndex != "" && s.GPUIndex != "nvml" && s.GPUIndex != "minor" {
		return errors.New("gpu_index must be nvml or minor")
	}
	if s.APIVersion != "" && !apiVersion.MatchString(s.APIVersion) {
		return errors.New("api_version must look like v0.0.41")
	}
	if s.URL == "" {
		return nil
	}
	u, err := url.Parse(s.URL)
	if err == nil && (u.Scheme == "unix" && u.Host == "" && u.Path != "" || (u.Scheme == "http" || u.Scheme == "https") && u.Host != "") {
		return nil
	}
	return errors.New("url must look like http://host:6820 or unix:///run/slurmrestd.sock")
}

// GPUPrefix is what goes before one of Slurm's GPU indices in an event.
func (s Settings) GPUPrefix() string {
	if s.GPUIndex == "minor" {
		return event.MinorPrefix
	}
	return ""
}

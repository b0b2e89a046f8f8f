package slurm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/ingest/tool"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var (
	// unreachable is how squeue says that it got no list, which it may do and still exit 0.
	unreachable = regexp.MustCompile(`(?i)slurm_load_jobs|timed out|unable to contact|connect failure`)
	// terseReleases leave a job's GPUs out of their JSON, unless a format asks for its CPUs.
	terseReleases = []string{"23.02.0", "23.02.1", "23.02.2"}
	privateJobs   = regexp.MustCompile(`(?m)^PrivateData\s*=.*\bjobs\b`)
	// userName keeps out what sacctmgr would read as a list or an option.
	userName = regexp.MustCompile(`^\w[\w.@-]*$`)
)

// unconfigured is how squeue says that this host belongs to no cluster.
const unconfigured = "Could not establish a configuration source"

// Queue is a live Slurm controller.
type Queue struct {
	settings Settings
	rest     *restClient
	lists    listReader
	// terse is set once squeue has shown itself to be one of terseReleases.
	terse atomic.Bool
}

// New returns the controller that the settings name.
func New(s Settings) *Queue {
	q := &Queue{settings: s, lists: listReader{file: ingest.File{Name: "squeue"}, gpuPrefix: s.GPUPrefix()}}
	if s.URL != "" {
		q.rest = newRESTClient(s)
	}
	return q
}

// List returns every job that the controller holds.
func (q *Queue) List(ctx context.Context) (listing scheduler.Listing, err error) {
	switch {
	case q.settings.Disabled:
		return listing, ingest.ErrAbsent
	case q.rest != nil:
		listing, err = q.rest.list(ctx)
	default:
		listing, err = q.squeue(ctx)
	}
	nameOwners(listing.Jobs)
	return listing, err
}

func (q *Queue) findSqueue() (string, error) {
	return tool.Find(q.settings.Squeue, "squeue", "/opt/slurm/bin", "/cm/shared/apps/slurm/current/bin")
}

// command is a run of one of Slurm's programs.
func (q *Queue) command(path string, args ...string) tool.Command {
	command := tool.Command{Path: path, Args: args, Unset: "SQUEUE_", Timeout: scheduler.Timeout}
	if q.settings.Conf != "" {
		command.Set = []string{"SLURM_CONF=" + q.settings.Conf}
	}
	return command
}

func (q *Queue) squeue(ctx context.Context) (listing scheduler.Listing, err error) {
	path, err := q.findSqueue()
	if err != nil {
		return listing, err
	}
	command := q.command(path, "--json", "--all", "--states=all")
	if q.terse.Load() {
		command.Args = append(command.Args, "--format=%C")
	}
	stderr, err := command.Stream(ctx, func(r io.Reader) (err error) {
		listing, err = q.lists.read(r)
		return err
	})
	if err != nil && q.settings.Squeue == "" && q.settings.Conf == "" && strings.Contains(stderr, unconfigured) {
		return listing, fmt.Errorf("%w: squeue is installed, but finds no slurm.conf: name it in sources.slurm.conf", ingest.ErrAbsent)
	}
	if err == nil && slices.Contains(terseReleases, listing.Release) && !q.terse.Swap(true) {
		return q.squeue(ctx)
	}
	if err == nil && !slices.Contains(terseReleases, listing.Release) {
		q.terse.Store(false)
	}
	if err == nil && len(listing.Jobs) == 0 && !unreachable.MatchString(stderr) {
		// Some releases print an empty list, and no error, when the controller does not answer.
		command.Args = []string{"--noheader", "--all", "--format=%i"}
		_, stderr, err = command.Output(ctx)
	}
	if err == nil && unreachable.MatchString(stderr) {
		err = fmt.Errorf("squeue: %s", stderr)
	}
	return listing, err
}

// nameOwners fills in the users whom Slurm gave only by number.
func nameOwners(jobs []scheduler.Job) {
	names := map[int]string{}
	for i := range jobs {
		job := &jobs[i]
		if job.User != "" || job.UID == nil {
			continue
		}
		if _, known := names[*job.UID]; !known {
			names[*job.UID] = ""
			if owner, err := user.LookupId(strconv.Itoa(*job.UID)); err == nil {
				names[*job.UID] = owner.Username
			}
		}
		job.User = names[*job.UID]
	}
}

// Outcomes has nothing to add, because the controller lists a job for some minutes after its end.
func (*Queue) Outcomes(context.Context, []string) []scheduler.Job { return nil }

// Accounts returns the user's associations or, on a cluster without them, the accounts of the user's jobs.
func (q *Queue) Accounts(ctx context.Context, name string) ([]string, error) {
	if accounts, err := q.associations(ctx, name); err == nil && len(accounts) > 0 {
		return accounts, nil
	}
	listing, err := q.List(ctx)
	if err != nil {
		return nil, err
	}
	return listing.AccountsOf(name), nil
}

func (q *Queue) associations(ctx context.Context, name string) ([]string, error) {
	if q.settings.Disabled || !userName.MatchString(name) {
		return nil, errors.ErrUnsupported
	}
	command, err := q.Program("sacctmgr", "--noheader", "--parsable2", "show", "associations", "where", "users="+name, "format=user,account")
	if err != nil {
		return nil, err
	}
	output, _, err := command.Output(ctx)
	var accounts []string
	for line := range strings.Lines(string(output)) {
		// sacctmgr prints names in lower case.
		if owner, account, _ := strings.Cut(strings.TrimSpace(line), "|"); strings.EqualFold(owner, name) && account != "" {
			accounts = append(accounts, account)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(accounts))), err
}

// Pitfalls implements scheduler.Queue.
func (q *Queue) Pitfalls(ctx context.Context) (found []string) {
	squeue, err := q.findSqueue()
	if err != nil || q.settings.Disabled {
		return nil
	}
	if conf := os.Getenv("SLURM_CONF"); conf != "" && q.settings.Conf == "" && q.rest == nil {
		found = append(found, "a service does not inherit this shell's SLURM_CONF: set sources.slurm.conf to "+conf)
	}
	if config, _, _ := q.command(filepath.Join(filepath.Dir(squeue), "scontrol"), "show", "config").Output(ctx); privateJobs.Match(config) {
		found = append(found, "PrivateData hides other users' jobs: give the user that runs jobwatch AdminLevel=Operator")
	}
	return found
}

// Settings say how to reach Slurm. With none, squeue is looked for in PATH.
type Settings struct {
	// Disabled ignores Slurm, as on a PBS cluster that has its commands installed.
	Disabled bool `yaml:"disabled"`
	// Squeue is the path of squeue. sacctmgr is looked for beside it.
	Squeue string `yaml:"squeue"`
	// Conf is the path of slurm.conf, at a site whose shells find it through SLURM_CONF.
	Conf string `yaml:"conf"`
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
	if s.Conf != "" && !filepath.IsAbs(s.Conf) {
		return errors.New("conf must be an absolute path")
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

// The API versions to try, which reach a little past Slurm 26.05.
const oldestAPI, newestAPI = 37, 48

var errNoSuchAPI = errors.New("slurmrestd serves no API version that jobwatch knows: check url and api_version")

type restClient struct {
	settings Settings
	base     string
	http     *http.Client
	lists    listReader
	// version is the last that answered.
	version string
}

func newRESTClient(s Settings) *restClient {
	// slurmrestd holds a thread for each open connection.
	transport := &http.Transport{DisableKeepAlives: true}
	c := &restClient{settings: s, base: strings.TrimRight(s.URL, "/"), version: s.APIVersion, http: &http.Client{
		Transport: transport,
		Timeout:   scheduler.Timeout,
		// A redirect would carry the token to another host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	c.lists.file.Name, c.lists.gpuPrefix = "slurmrestd", s.GPUPrefix()
	if u, err := url.Parse(s.URL); err == nil && u.Scheme == "unix" {
		c.base = "http://localhost"
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", u.Path)
		}
	}
	return c
}

// list searches for a version when it has none, or when an upgrade has removed the one that it had.
func (c *restClient) list(ctx context.Context) (listing scheduler.Listing, err error) {
	if c.version != "" {
		if listing, err = c.get(ctx, c.version); !errors.Is(err, errNoSuchAPI) || c.settings.APIVersion != "" {
			return listing, err
		}
	}
	for n := newestAPI; n >= oldestAPI; n-- {
		version := fmt.Sprintf("v0.0.%d", n)
		if listing, err = c.get(ctx, version); !errors.Is(err, errNoSuchAPI) {
			if err == nil {
				c.version = version
			}
			break
		}
	}
	return listing, err
}

func (c *restClient) get(ctx context.Context, version string) (listing scheduler.Listing, err error) {
	err = c.request(ctx, version, "jobs", func(r io.Reader) (err error) {
		listing, err = c.lists.read(r)
		return err
	})
	return listing, err
}

func (c *restClient) request(ctx context.Context, version, what string, read func(io.Reader) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.base+"/slurm/"+version+"/"+what, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Accept", "application/json")
	if c.settings.User != "" {
		request.Header.Set("X-SLURM-USER-NAME", c.settings.User)
	}
	if c.settings.TokenFile != "" {
		token, err := os.ReadFile(c.settings.TokenFile)
		if err != nil {
			return fmt.Errorf("slurmrestd's token: %w", err)
		}
		request.Header.Set("X-SLURM-USER-TOKEN", strings.TrimPrefix(strings.TrimSpace(string(token)), "SLURM_JWT="))
	}
	response, err := c.http.Do(request)
	if err != nil {
		return fmt.Errorf("slurmrestd: %w", err)
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		return read(response.Body)
	case http.StatusNotFound:
		return errNoSuchAPI
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusNetworkAuthenticationRequired: // The last is the controller's own refusal.
		return fmt.Errorf("slurmrestd answered %s: the token in token_file may have expired", response.Status)
	}
	body, _ := io.ReadAll(io.LimitReader(response.Body, 1024))
	return fmt.Errorf("slurmrestd answered %s: %s", response.Status, strings.Join(strings.Fields(string(body)), " "))
}

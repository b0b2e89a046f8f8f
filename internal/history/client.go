// Package history keeps the long history in InfluxDB, and reads it back. It uses only what versions
// 1.8, 2 and 3 share: /api/v2/write and InfluxQL. docs/history.md gives the schema.
package history

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	influxdb "github.com/influxdata/influxdb-client-go/v2"
	influxhttp "github.com/influxdata/influxdb-client-go/v2/api/http"
	"github.com/influxdata/influxdb-client-go/v2/api/write"
	influxlog "github.com/influxdata/influxdb-client-go/v2/log"
)

// Settings are the keys under "influxdb". Without a URL there is no history.
type Settings struct {
	// URL is the server's address, such as http://127.0.0.1:8086.
	URL string `yaml:"url"`
	// Org is needed by version 2 alone.
	Org string `yaml:"org"`
	// Bucket must exist. On 1.8 it is a database, or DATABASE/POLICY. The default is jobwatch.
	Bucket string `yaml:"bucket"`
	// TokenFile holds the token, which on 1.8 is USER:PASSWORD. It is read at each request.
	TokenFile string `yaml:"token_file"`
	// Raw keeps every sample, instead of one point a minute.
	Raw bool `yaml:"raw"`
	// JobSeriesPerDay is how many pairs of a job and a device get their own series in a day. The default is 20,000.
	JobSeriesPerDay int `yaml:"job_series_per_day"`
}

// Validate says which key cannot work.
func (s Settings) Validate() error {
	if s.URL == "" && s != (Settings{}) {
		return errors.New("url is needed, such as http://127.0.0.1:8086")
	}
	if u, err := url.Parse(s.URL); s.URL != "" && (err != nil || u.Host == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https") {
		return errors.New("url must be an http or https address with no password in it: put that in token_file")
	}
	if s.JobSeriesPerDay < 0 {
		return errors.New("job_series_per_day cannot be negative")
	}
	return nil
}

const (
	requestTimeout = time.Minute
	pointsPerWrite = 5000
	// maxSplits bounds the search for the bad points of one write. It finds about ten.
	maxSplits      = 128
	maxAnswerBytes = 256 << 20
)

// ErrRejected means that InfluxDB will never take some of the points. It has taken the rest, unless very many were bad.
var ErrRejected = errors.New("InfluxDB rejected some points")

// Point is one row, ready to be written.
type Point = *write.Point

// Client talks to one bucket.
type Client struct {
	settings Settings
	http     *http.Client
}

// NewClient connects to nothing yet.
func NewClient(s Settings) *Client {
	s.Bucket = cmp.Or(s.Bucket, "jobwatch")
	return &Client{settings: s, http: &http.Client{Timeout: requestTimeout}}
}

func (c *Client) token() (string, error) {
	if c.settings.TokenFile == "" {
		return "", nil
	}
	content, err := os.ReadFile(c.settings.TokenFile)
	if err != nil {
		return "", fmt.Errorf("influxdb.token_file: %w", err)
	}
	return strings.TrimSpace(string(content)), nil
}

// Write tries once. Writing a point twice changes nothing, so the caller may repeat it after any error.
func (c *Client) Write(ctx context.Context, points []Point) error {
	token, err := c.token()
	if err != nil {
		return err
	}
	client := influxdb.NewClientWithOptions(c.settings.URL, token, influxdb.DefaultOptions().SetHTTPClient(c.http).SetLogLevel(influxlog.ErrorLevel))
	writer := client.WriteAPIBlocking(c.settings.Org, c.settings.Bucket)
	var rejected error
	for batches, splits := slices.Collect(slices.Chunk(points, pointsPerWrite)), 0; len(batches) > 0; batches = batches[1:] {
		some := batches[0]
		err := writer.WritePoint(ctx, some...)
		answer, answered := errors.AsType[*influxhttp.Error](err)
		switch refused := answered && isFinal(answer) || !answered && ctx.Err() == nil; {
		case err == nil:
		case !refused:
			return fmt.Errorf("InfluxDB at %s: %w", c.settings.URL, err)
		case len(some) > 1 && splits < maxSplits && !strings.Contains(err.Error(), "partial write"):
			// Version 3 takes nothing of a batch that has one bad point, so the halves are tried.
			batches, splits = append(batches, some[:len(some)/2], some[len(some)/2:]), splits+1
		default:
			rejected = fmt.Errorf("%w: %.300s", ErrRejected, err.Error())
		}
	}
	return rejected
}

// isFinal reports whether the points themselves were refused, so that a retry is useless. Version 2 also answers 400 for wrong settings.
func isFinal(answer *influxhttp.Error) bool {
	if answer.StatusCode == http.StatusBadRequest {
		return !strings.Contains(answer.Message, "orgID") && !strings.Contains(answer.Message, "bucket required")
	}
	return answer.StatusCode == http.StatusUnprocessableEntity || answer.StatusCode == http.StatusRequestEntityTooLarge
}

// Check writes one point and reads it back.
func (c *Client) Check(ctx context.Context) error {
	now := time.Now().Truncate(time.Hour)
	if err := c.Write(ctx, []Point{write.NewPoint(checks, nil, map[string]any{"ok": 1.0}, now)}); err != nil {
		return err
	}
	rows, _, err := c.query(ctx, fmt.Sprintf("SELECT * FROM %s WHERE time >= %s", checks, timeLiteral(now)))
	if err == nil && len(rows) == 0 {
		return errors.New("a point that was written cannot be read back")
	}
	return err
}

// row is one point as InfluxQL gives it.
type row struct {
	measurement string
	at          time.Time
	columns     []string
	cells       []any
}

func (r *row) cell(name string) any {
	if i := slices.Index(r.columns, name); i >= 0 {
		return r.cells[i]
	}
	return nil
}

func (r *row) text(name string) string {
	text, _ := r.cell(name).(string)
	return unescape(text)
}

func (r *row) number(name string) float64 {
	number, _ := r.cell(name).(float64)
	return number
}

type answer struct {
	Error   string
	Results []struct {
		Error  string
		Series []struct {
			Name    string
			Columns []string
			Values  [][]any
			Partial bool
		}
	}
}

// query runs InfluxQL. partial is set when the server has cut the answer short.
func (c *Client) query(ctx context.Context, statement string) (rows []row, partial bool, err error) {
	body, err := c.get(ctx, statement)
	if err != nil {
		return nil, false, fmt.Errorf("InfluxDB at %s: %w", c.settings.URL, err)
	}
	for _, result := range body.Results {
		if result.Error != "" {
			return nil, false, fmt.Errorf("InfluxDB at %s: %.300s", c.settings.URL, result.Error)
		}
		for _, series := range result.Series {
			partial = partial || series.Partial
			for _, cells := range series.Values {
				if len(cells) != len(series.Columns) {
					return nil, false, fmt.Errorf("InfluxDB at %s: a row does not match its columns", c.settings.URL)
				}
				r := row{measurement: series.Name, columns: series.Columns, cells: cells}
				if r.at, err = time.Parse(time.RFC3339Nano, r.text("time")); err != nil {
					return nil, false, fmt.Errorf("InfluxDB at %s: %w", c.settings.URL, err)
				}
				rows = append(rows, r)
			}
		}
	}
	return rows, partial, nil
}

func (c *Client) get(ctx context.Context, statement string) (body answer, err error) {
	database, policy, _ := strings.Cut(c.settings.Bucket, "/")
	form := url.Values{"db": {database}, "q": {statement}}
	if policy != "" {
		form.Set("rp", policy)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimRight(c.settings.URL, "/")+"/query?"+form.Encode(), nil)
	if err != nil {
		return body, err
	}
	token, err := c.token()
	if err != nil {
		return body, err
	}
	if token != "" {
		request.Header.Set("Authorization", "Token "+token)
	}
	response, err := c.http.Do(request)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return body, failed.Err
	} else if err != nil {
		return body, err
	}
	defer response.Body.Close()
	err = json.NewDecoder(io.LimitReader(response.Body, maxAnswerBytes)).Decode(&body)
	if response.StatusCode != http.StatusOK || body.Error != "" {
		return body, fmt.Errorf("%s %.300s", response.Status, body.Error)
	}
	return body, err
}

package replay

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/metrics"
)

// Prometheus is a site's own server, or anything that answers its query API.
type Prometheus struct {
	// URL may hold a user and password. Token is sent as a bearer token.
	URL, Token string
	// Match is more label matchers, such as cluster="a".
	Match string
}

const (
	// A window grows while its answers are small, and shrinks when one is refused or too large.
	firstWindow, shortestWindow, longestWindow = 10 * time.Minute, time.Second, 6 * time.Hour
	fewSamples                                 = 250_000
	maxAnswerBytes                             = 64 << 20
	queryTimeout                               = 3 * time.Minute
)

var errTooMuch = errors.New("the answer is too large")

type promAnswer struct {
	Status, ErrorType, Error string
	Warnings                 []string
	Data                     struct {
		Result []struct {
			Metric map[string]string
			Values []promSample
		}
	}
}

type promSample metrics.Sample

// UnmarshalJSON reads [seconds, "value"].
func (s *promSample) UnmarshalJSON(text []byte) error {
	at, value, _ := strings.Cut(strings.Trim(string(text), "[] \n"), ",")
	seconds, timeErr := strconv.ParseFloat(strings.TrimSpace(at), 64)
	number, valueErr := strconv.ParseFloat(strings.Trim(value, "\" \n"), 64)
	s.Millis, s.Value = int64(math.Round(seconds*1000)), number
	return errors.Join(timeErr, valueErr)
}

// Input reads the samples after from and up to to, one window at a time. It asks for them as they
// were scraped, because a range query repeats old values and hides gaps.
func (p Prometheus) Input(from, to time.Time) Input {
	return func(ctx context.Context, sink ingest.Sink) error {
		mapper, found, ceiling := metrics.NewMapper(), 0, longestWindow
		for at, window := from.Truncate(time.Second), firstWindow; at.Before(to); {
			window = min(window, (to.Sub(at) + time.Second - 1).Truncate(time.Second))
			samples, err := p.window(ctx, at, window, mapper, sink)
			if errors.Is(err, errTooMuch) && window > shortestWindow {
				window = max((window / 2).Truncate(time.Second), shortestWindow)
				ceiling = window
				continue
			}
			if err != nil {
				return fmt.Errorf("reading Prometheus from %s on: %w", at.UTC().Format(time.RFC3339), err)
			}
			mapper.Flush(sink)
			at, found = at.Add(window), found+samples
			if samples < fewSamples {
				window = min(2*window, ceiling)
			}
		}
		if found == 0 {
			return errors.New("in that time, Prometheus has none of the metrics that jobwatch reads: check --from, --to and --match")
		}
		return nil
	}
}

func (p Prometheus) window(ctx context.Context, after time.Time, length time.Duration, mapper *metrics.Mapper, sink ingest.Sink) (int, error) {
	var names []string
	for _, name := range metrics.Names() {
		names = append(names, regexp.QuoteMeta(name))
	}
	selector := fmt.Sprintf("{__name__=~%q,%s}[%ds]", strings.Join(names, "|"), strings.Trim(p.Match, "{} "), int(length.Seconds()))
	answer, err := p.ask(ctx, url.Values{"query": {selector}, "time": {strconv.FormatInt(after.Add(length).Unix(), 10)}})
	if err != nil {
		return 0, err
	}
	for _, warning := range answer.Warnings {
		sink.Problem(fmt.Errorf("a warning from Prometheus: %.300s", warning))
	}
	count := 0
	for _, series := range answer.Data.Result {
		samples := make([]metrics.Sample, 0, len(series.Values))
		for _, s := range series.Values {
			// Before version 3, a window has both its ends.
			if s.Millis > after.UnixMilli() {
				samples = append(samples, metrics.Sample(s))
			}
		}
		if err := mapper.Add(metrics.LabelsOf(series.Metric), samples...); err != nil {
			return 0, err
		}
		count += len(samples)
	}
	return count, nil
}

func (p Prometheus) ask(ctx context.Context, form url.Values) (answer promAnswer, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimRight(p.URL, "/")+"/api/v1/query", strings.NewReader(form.Encode()))
	if err != nil {
		return answer, errors.New("its address is not a URL")
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if p.Token != "" {
		request.Header.Set("Authorization", "Bearer "+p.Token)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	body := &io.LimitedReader{R: response.Body, N: maxAnswerBytes}
	switch err := json.NewDecoder(body).Decode(&answer); {
	case body.N == 0:
		return answer, errTooMuch
	case answer.ErrorType == "execution" || answer.ErrorType == "timeout":
		return answer, fmt.Errorf("%w: %.300s", errTooMuch, answer.Error)
	case response.StatusCode != http.StatusOK:
		return answer, fmt.Errorf("%s %.300s", response.Status, answer.Error)
	case err != nil || answer.Status != "success":
		return answer, errors.Join(errors.New("the answer is not one of Prometheus's query API"), err)
	}
	return answer, nil
}

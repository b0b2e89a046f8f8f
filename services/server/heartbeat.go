package server

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/internal/wait"
)

// beat fetches the heartbeat URL for as long as the engine of the process's own cluster runs here.
func (s *Service) beat(ctx context.Context) {
	client := &http.Client{Timeout: 10 * time.Second}
	defer client.CloseIdleConnections()
	var last time.Time
	wait.Every(ctx, s.options.pace.heartbeat/12, func() {
		address := s.Settings().Server.HeartbeatURL
		if address == "" || time.Since(last) < s.options.pace.heartbeat || s.Home.applied.Load() == nil || s.ready() != nil {
			return
		}
		last = time.Now()
		if err := fetch(ctx, client, address); err != nil && ctx.Err() == nil {
			s.Log.Warn("cannot reach heartbeat_url", zap.Error(err))
		}
	})
}

// fetch keeps the address out of its error, because such addresses hold a secret.
func fetch(ctx context.Context, client *http.Client, address string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return errors.New("not a valid address")
	}
	response, err := client.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return errors.New(response.Status)
	}
	return nil
}

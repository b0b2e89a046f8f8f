package server

import (
	"context"
	"errors"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/bus/bustest"
)

func TestAStopThatHangsIsGivenUp(t *testing.T) {
	for name, c := range map[string]struct {
		cause, want error
		reasons     int
	}{
		"when asked to stop":   {errStopped, errStuck, 0},
		"after a broken store": {errBroken, ErrStartAfresh, 1},
	} {
		t.Run(name, func(t *testing.T) {
			o := newSite(t).options
			core, logged := observer.New(zap.ErrorLevel)
			hung := make(chan struct{})
			o.Log, o.pace.stop, o.Isolated = zap.New(core), 50*time.Millisecond, true
			o.Mount = func(_ context.Context, s *Service) error {
				s.Go(func(context.Context) { <-hung })
				return c.cause
			}
			if err := Run(t.Context(), o); !errors.Is(err, c.want) {
				t.Errorf("the server ended with %v, want %v", err, c.want)
			}
			if got := logged.FilterMessageSnippet("nothing can be stored").Len(); got != c.reasons {
				t.Errorf("the reason was logged %d times, want %d", got, c.reasons)
			}

			free := func() bool {
				unlock, err := bus.LockDir(o.Settings.Server.DataDir)
				if err == nil {
					unlock()
				}
				return err == nil
			}
			if free() {
				t.Error("the data directory was let go while its store was open")
			}
			close(hung)
			bustest.Await(t, "the data directory", free)
		})
	}
}

package bus

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/internal/wait"
)

func TestAStoreHasFailedWhenItKeepsComplainingOrFallsSilent(t *testing.T) {
	for name, c := range map[string]struct {
		takes   time.Duration
		answers []string
		logs    string
		want    string
	}{
		"healthy":                  {answers: []string{""}},
		"slow":                     {takes: 15 * time.Second, answers: []string{""}},
		"flickering":               {answers: []string{"not ready", "not ready", ""}},
		"broken":                   {answers: []string{"no space left"}, want: "no space left"},
		"grumbling":                {answers: []string{""}, logs: "Authentication Timeout"},
		"deadlocked after a write": {takes: time.Hour, answers: []string{""}, logs: "Filestore [x] Critical write error: i/o", want: "write error"},
		"deadlocked":               {takes: time.Hour, answers: []string{""}, want: "not answered"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
				defer cancel()
				asked, logged := 0, &serverLog{SugaredLogger: zap.NewNop().Sugar()}
				logged.Errorf("%s", c.logs)
				err := awaitFailure(ctx, &logged.writeError, func() string {
					wait.Sleep(ctx, c.takes)
					asked++
					return c.answers[asked%len(c.answers)]
				})
				if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
					t.Errorf("got %v, want %q", err, c.want)
				}
			})
		})
	}
}

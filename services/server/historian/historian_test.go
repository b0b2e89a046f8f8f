package historian

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/examples/scenes"
	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
	"github.com/jobwatch-hpc/jobwatch/services/server"
)

// flakyInflux answers 503 until it is up, and then keeps what it is given.
type flakyInflux struct {
	mu      sync.Mutex
	up      bool
	refused int
	lines   string
}

func (f *flakyInflux) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.up {
		f.refused++
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	f.lines += string(body)
	w.WriteHeader(http.StatusNoContent)
}

func (f *flakyInflux) await(t *testing.T, what string, met func() bool) {
	apitest.Await(t, what, func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return met()
	})
}

func TestAlertsDoNotWaitAndTheHistoryCatchesUp(t *testing.T) {
	db := &flakyInflux{}
	front := httptest.NewServer(db)
	defer front.Close()
	s := settings.Default()
	s.Server.DataDir, s.Server.Listen, s.InfluxDB.URL = t.TempDir(), "127.0.0.1:0", front.URL

	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	clusters := make(chan *server.Cluster, 1)
	running.Go(func() {
		defer close(clusters)
		err := server.Run(ctx, server.Options{Settings: s, Isolated: true, Mount: func(_ context.Context, service *server.Service) error {
			clusters <- service.Home
			return Mount(service)
		}})
		if err != nil {
			t.Error(err)
		}
	})
	home, ok := <-clusters
	if !ok {
		t.FailNow()
	}
	apitest.Must(t, home.Ordered().Publish(ctx, scenes.HotGPU(time.Now().Add(-time.Hour).Truncate(time.Minute))))
	apitest.Await(t, "the incident", func() bool {
		incidents, _ := home.ListIncidents(ctx)
		return len(incidents) == 1 && incidents[0].State == incident.StateResolved
	})
	db.await(t, "a write to fail", func() bool {
		db.up = db.refused > 0
		return db.up
	})
	db.await(t, "43 minutes of two GPUs, and the incident", func() bool {
		return strings.Count(db.lines, "jobwatch_v1_gpu,") == 2*43 && strings.Contains(db.lines, `state="resolved"`)
	})
}

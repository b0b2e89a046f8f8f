package api

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/remotewrite"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/app/auth"
	"github.com/jobwatch-hpc/jobwatch/internal/wait"
)

// remoteWritePath is where Prometheus writes. Its query may name a cluster.
const remoteWritePath = "/api/v1/write"

// monitoredCluster returns the cluster that a request of the site's monitoring is for, or else answers it with a refusal.
func (a *API) monitoredCluster(w http.ResponseWriter, r *http.Request) (access.Cluster, bool) {
	caller := access.CallerOf(r.Context())
	if !caller.Operator() && caller.Role != auth.RolePrometheus {
		http.Error(w, "this needs a token from 'jobwatch token create --prometheus'", http.StatusForbidden)
		return nil, false
	}
	cluster, ok := a.cluster(cmp.Or(r.URL.Query().Get("cluster"), caller.Cluster))
	if !ok || cmp.Or(caller.Cluster, cluster.Name()) != cluster.Name() {
		http.Error(w, "no cluster has that name", http.StatusNotFound)
		return nil, false
	}
	return cluster, true
}

func (a *API) remoteWrite(w http.ResponseWriter, r *http.Request) {
	cluster, ok := a.monitoredCluster(w, r)
	if !ok {
		return
	}
	writer := a.writers[cluster.Name()]
	var found ingest.Collected
	status, err := writer.receiver.Write(r, &found)
	writer.relay(r.Context(), &found)
	if err != nil {
		http.Error(w, err.Error(), status)
		return
	}
	w.WriteHeader(status)
}

// remoteWriter passes on each of one cluster's scrapes once all its samples have arrived.
type remoteWriter struct {
	receiver *remotewrite.Receiver
	cluster  access.Cluster
	log      *zap.Logger
	complain rate.Sometimes
}

func newRemoteWriter(cluster access.Cluster, log *zap.Logger) *remoteWriter {
	return &remoteWriter{receiver: remotewrite.NewReceiver(), cluster: cluster, log: log, complain: rate.Sometimes{Interval: time.Minute}}
}

func (w *remoteWriter) run(ctx context.Context) {
	wait.Every(ctx, time.Second, func() {
		var found ingest.Collected
		w.receiver.Flush(time.Now(), &found)
		w.relay(ctx, &found)
	})
}

func (w *remoteWriter) relay(ctx context.Context, found *ingest.Collected) {
	if len(found.Events) > 0 {
		ctx, cancel := context.WithTimeout(ctx, access.StoreTimeout)
		defer cancel()
		if err := w.cluster.Relay(ctx, access.InCluster(found.Events, w.cluster)); err != nil {
			found.Problem(err)
		}
	}
	if len(found.Problems) > 0 {
		w.complain.Do(func() { w.log.Warn("some of a remote write was left out", zap.Error(found.Problems[0])) })
	}
}

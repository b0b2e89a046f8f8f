package api

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/alertmanager"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
)

// alertsPath is the address of a webhook receiver in Alertmanager. Its query may name a cluster.
const alertsPath = "/api/v1/alertmanager"

// alertsAnswer says what became of a notification's alerts. Own counts jobwatch's own.
type alertsAnswer struct {
	Taken   int      `json:"taken"`
	Own     int      `json:"own"`
	Refused int      `json:"refused"`
	Reasons []string `json:"reasons,omitempty"`
}

func (a *API) takeAlerts(w http.ResponseWriter, r *http.Request) {
	cluster, ok := a.monitoredCluster(w, r)
	if !ok {
		return
	}
	var found ingest.Collected
	own, err := alertmanager.Read(r.Body, time.Now(), &found)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if len(found.Events) > 0 {
		ctx, cancel := context.WithTimeout(r.Context(), access.StoreTimeout)
		defer cancel()
		if err := cluster.Store(ctx, access.InCluster(found.Events, cluster)); err != nil {
			http.Error(w, "the alerts cannot be stored now", http.StatusServiceUnavailable) // Alertmanager tries again.
			return
		}
	}
	const maxReasons = 10
	answer, status := alertsAnswer{Taken: len(found.Events), Own: own, Refused: len(found.Problems)}, http.StatusOK
	for _, problem := range found.Problems[:min(answer.Refused, maxReasons)] {
		answer.Reasons = append(answer.Reasons, problem.Error())
	}
	if answer.Refused > 0 {
		a.service.Log.Warn("some of Alertmanager's alerts were left out", zap.Int("alerts", answer.Refused), zap.Error(found.Problems[0]))
	}
	// Alertmanager logs a failure, but never sends the end of the alerts in one. So a group fails only if none was taken.
	if answer.Refused > 0 && answer.Taken == 0 {
		status = http.StatusUnprocessableEntity
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(answer) // The alerts are stored, whether or not the sender still listens.
}

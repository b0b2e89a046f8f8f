package api_test

import (
	"context"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/services/api"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
	"github.com/jobwatch-hpc/jobwatch/services/server"
)

func TestTheOutboxIsGivenThePresentIncidents(t *testing.T) {
	t.Parallel()
	var home *server.Cluster
	apitest.Start(t, "", apitest.Storing(1, func(int) incident.Incident { return incident.Incident{ID: "a", State: incident.StateOpen} }),
		func(_ context.Context, service *server.Service, _ *api.API) error {
			home = service.Home
			return nil
		})
	if home.Index == nil {
		t.Fatal("it has no index, so a delayed message would keep its old figures")
	}
	apitest.Await(t, "the incident in its index", func() bool {
		found, err := home.Index.Get(t.Context(), "a")
		return err == nil && found != nil
	})
}

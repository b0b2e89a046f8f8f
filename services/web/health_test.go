package web

import (
	"net/http"
	"testing"

	mt "github.com/jobwatch-hpc/jobwatch/alerting/message/messagetest"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestAFalseAlarmColoursOnlyTheJobsThatItDoesNotCountFor(t *testing.T) {
	t.Parallel()
	f := startSharedFault(t)
	const red = "verdict critical"
	f.await(t, "/jobs/101", bearer(f.ann), red)
	f.post(t, "false-alarm", "", bearer(f.ann))
	f.awaitGone(t, "/jobs/101", bearer(f.ann), red)
	mt.Contains(t, f.expect(t, http.StatusOK, "GET /jobs/202", "", bearer(f.bob)), red)
}

func TestAnEndedJobWithNoSamplesIsNotCalledUnwatched(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	r.StartJob(t, "101", "ann", "vision", "n01")
	r.Send(t, apitest.Line("job", 0, `"job":"101","state":"completed"`))
	mt.Lacks(t, r.await(t, "/jobs/101", bearer(r.ann), "The buffer holds no samples of its time"), "Nothing was heard")
}

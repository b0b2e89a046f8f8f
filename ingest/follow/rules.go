package follow

import (
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/condition"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// want has the metrics that the job's rules read taken from here on. A metrics file is read again for them.
func (t *tail) want(names []string) {
	if slices.Equal(names, t.metrics.settings.Metrics) {
		return
	}
	t.log.Want(names)
	t.metrics.settings.Metrics = names
	for path, f := range t.metrics.files {
		f.reader = nil
		delete(t.metrics.cursors, path)
	}
}

// MetricsOf lists the metrics that a run's rules read.
func MetricsOf(run *jobs.Run) []string {
	if run.Policy == nil {
		return nil
	}
	return condition.MetricsOf(run.Policy.Choices.Rules)
}

package web

import "github.com/jobwatch-hpc/jobwatch/internal/stacks"

// stacks answers a POST, since each look costs the job's nodes work and counts against a budget.
func (*site) stacks(v *visit) error {
	report, err := v.session.Stacks(v.ctx, v.r.PathValue("id"))
	if err != nil {
		return err
	}
	return v.show("stacks", struct {
		frame
		*stacks.Report
	}{v.frame("Stacks of job "+report.Job, "jobs"), &report})
}

package slurm

import (
	"cmp"
	"errors"

	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
)

// A few bytes can name a whole cluster, so a listing may name only so many nodes and GPUs, and some more for each job.
const namesPerListing, namesPerJob = 2 << 20, 256

var errTooManyNames = errors.New("the list names more nodes and GPUs than any cluster has")

// nodeDetail is the GRES that each of some nodes gives to a job.
type nodeDetail struct{ nodeList, gres string }

// placer works out the nodes and GPUs of one listing's jobs.
type placer struct {
	gpuPrefix string
	spent     int
}

func (p *placer) expand(list string) ([]string, error) {
	if list == "" || list == "None assigned" {
		return nil, nil
	}
	if p.spent > namesPerListing {
		return nil, errTooManyNames
	}
	names, err := hostlist.Expand(list)
	p.spent += len(names)
	return names, err
}

func (p *placer) place(r *record) error {
	p.spent = max(0, p.spent-namesPerJob)
	names, err := p.expand(r.nodeList)
	if err != nil {
		return err
	}
	gresOf := map[string]string{}
	for _, detail := range r.details {
		some, err := p.expand(detail.nodeList)
		if err != nil {
			return err
		}
		for _, name := range some {
			gresOf[name] = detail.gres
		}
	}
	if len(names) > 0 {
		r.Nodes = make(map[string][]string, len(names))
	}
	var last string
	var held, count int
	var indices []string
	for i, name := range names {
		gres := gresOf[name]
		if len(r.gres) == len(names) {
			gres = r.gres[i]
		}
		if gres != last {
			count, indices = readGRES(gres)
		}
		if last, held, p.spent = gres, held+count, p.spent+len(indices); p.spent > namesPerListing {
			return errTooManyNames
		}
		r.Nodes[name] = make([]string, len(indices))
		for j, index := range indices {
			r.Nodes[name][j] = p.gpuPrefix + index
		}
	}
	r.GPUCount = cmp.Or(held, gpusInTRES(r.tres))
	return nil
}

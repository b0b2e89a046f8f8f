package slurm

import (
	"cmp"
	"errors"
	"regexp"
	"strconv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
)

// A short host list can expand to a whole cluster, so the node and GPU names of one listing are capped, with an allowance for each job.
const namesPerListing, namesPerJob = 2 << 20, 256

var errTooManyNames = errors.New("the list names more nodes and GPUs than any cluster has")

// nodeDetail is the GRES that each of some nodes gives to a job.
type nodeDetail struct{ nodeList, gres string }

// nodeResolver works out the nodes and GPUs of one listing's jobs.
type nodeResolver struct {
	gpuPrefix string
	named     int
}

func (p *nodeResolver) expand(list string) ([]string, error) {
	if list == "" || list == "None assigned" {
		return nil, nil
	}
	if p.named > namesPerListing {
		return nil, errTooManyNames
	}
	names, err := hostlist.Expand(list)
	p.named += len(names)
	return names, err
}

func (p *nodeResolver) place(r *record) error {
	p.named = max(0, p.named-namesPerJob)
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
		last, held, p.named = gres, held+count, p.named+len(indices)
		if p.named > namesPerListing {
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

var (
	gpuGRES    = regexp.MustCompile(`(?:^|,)gpu(:[^(,]*)?(?:\(([^)]*)\)|$|\b)`)
	migProfile = regexp.MustCompile(`\dg\.\d+gb`)
)

// readGRES reads one node's GRES, such as gpu:h100:2(IDX:0,3),gpu:h200:1(IDX:4),shard:2(0/8).
func readGRES(gres string) (count int, indices []string) {
	for _, match := range gpuGRES.FindAllStringSubmatch(gres, scheduler.MaxGPUsPerNode) {
		kind, detail := match[1], match[2]
		var listed []string
		if ranges, ok := strings.CutPrefix(detail, "IDX:"); ok {
			listed, _ = hostlist.Numbers(ranges, scheduler.MaxGPUsPerNode-len(indices))
		}
		stated, _ := strconv.ParseUint(kind[strings.LastIndex(kind, ":")+1:], 10, 16)
		counted, _ := strconv.ParseUint(strings.TrimPrefix(detail, "CNT:"), 10, 16)
		count += cmp.Or(len(listed), int(counted), int(stated))
		// Slurm numbers MIG slices as if they were cards, so their indices name no GPU.
		if !migProfile.MatchString(kind) {
			indices = append(indices, listed...)
		}
	}
	return count, indices
}

// gpusInTRES reads a list such as cpu=8,gres/gpu=2,gres/gpu:h100=2, in which the types repeat the total.
func gpusInTRES(tres string) int {
	total, typed := 0, 0
	for item := range strings.SplitSeq(tres, ",") {
		name, value, _ := strings.Cut(item, "=")
		count, _ := strconv.ParseUint(value, 10, 24)
		if name == "gres/gpu" {
			total = int(count)
		} else if strings.HasPrefix(name, "gres/gpu:") {
			typed += int(count)
		}
	}
	return cmp.Or(total, typed)
}

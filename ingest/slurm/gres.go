package slurm

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
)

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

package procs

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// leastSamples is how many it takes to say where a native rank spends its time.
const leastSamples = 10

var (
	// pollers are the libraries in which a waiting rank spins. Each family goes by one name, so that its ranks make one group.
	pollers = []struct {
		name    string
		members *regexp.Regexp
	}{
		{"libmpi.so", regexp.MustCompile(`^(libmpi|libopen-(pal|rte)|(lib)?mca_|libpmix?\b|libuc[mpst]\b|libuct_|libfabric|lib\w+-fi\b|libpsm|libhcoll|libucc|libcxi)`)},
		{"libnccl.so", regexp.MustCompile(`^lib[nr]ccl`)},
		{"libcuda.so", regexp.MustCompile(`^(libcuda|libcudart)\.`)},
		{"libamdhip64.so", regexp.MustCompile(`^(libamdhip64|libhsa-runtime64)\.`)},
	}
	// plumbing is what a poll calls, such as sched_yield and the clock, and so does everything else.
	plumbing = regexp.MustCompile(`^(lib(c|pthread|rt|event\w*|ibverbs|mlx5|efa)[.-]|ld-|\[vdso\])`)
)

// sampleNative starts to sample a process. The function that it returns ends that, and fills in t unless py-spy has.
func sampleNative(p *process, mapped string, t *taken) (finish func()) {
	stop, err := sampleAddresses(p.pid)
	return func() {
		var addresses []uint64
		t.problem = fmt.Errorf("%.60s is not Python, so only the kernel's view is shown: gdb -p %d gives its stack", p.name, p.pid)
		if err == nil {
			addresses = stop()
		} else {
			t.problem = fmt.Errorf("%w, and kernel.perf_event_paranoid=2 lets jobwatch see where it spins", t.problem)
		}
		if len(t.stacks) == 0 && len(addresses) >= leastSamples {
			var f frame
			f, t.motion = judgeSamples(addresses, parseMaps(mapped))
			t.stacks = []stack{{f}}
		}
	}
}

// judgeSamples finds a rank circling when it never leaves the libraries that poll, and otherwise names the file that it is most in.
func judgeSamples(addresses []uint64, code []mapping) (frame, event.Motion) {
	elsewhere, polled, works := map[string]int{}, len(pollers), false
	for _, address := range addresses {
		file := "generated code"
		if i := slices.IndexFunc(code, func(m mapping) bool { return m.from <= address && address < m.to }); i >= 0 {
			file = code[i].file
		}
		family := 0
		for family < len(pollers) && !pollers[family].members.MatchString(file) {
			family++
		}
		if polled = min(polled, family); family == len(pollers) {
			elsewhere[file]++
			works = works || !plumbing.MatchString(file)
		}
	}
	if !works && polled < len(pollers) {
		return frame{Name: "polling", File: pollers[polled].name}, event.MotionCircling
	}
	most := slices.MaxFunc(slices.Sorted(maps.Keys(elsewhere)), func(a, b string) int { return cmp.Compare(elsewhere[a], elsewhere[b]) })
	return frame{Name: "computing", File: most}, event.MotionMoving
}

// mapping is a file's code in a process's memory.
type mapping struct {
	from, to uint64
	file     string
}

func parseMaps(text string) (code []mapping) {
	for line := range strings.Lines(text) {
		fields := strings.Fields(strings.TrimSuffix(line, " (deleted)\n"))
		if len(fields) < 6 || !strings.Contains(fields[1], "x") {
			continue
		}
		from, to, _ := strings.Cut(fields[0], "-")
		m := mapping{file: path.Base(strings.Join(fields[5:], " "))}
		m.from, _ = strconv.ParseUint(from, 16, 64) // A range that cannot be read holds no address.
		m.to, _ = strconv.ParseUint(to, 16, 64)
		code = append(code, m)
	}
	return code
}

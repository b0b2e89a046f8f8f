package nvidia

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
)

// Scripts run nvidia-smi with noheader and write a header of their own, such as "GPU Util (%)" or "sm_clock_mhz".
// Such a name is cut into words, whose order and spelling do not matter.

var wordPattern = regexp.MustCompile(`%|\b[kmg](?:i b| hz)\b|[a-z]+|\d+`)

// spellings gives each word's other forms. Those under "" say nothing, and those that begin with a bracket are units.
var spellings = byForm(map[string]string{
	"": "current draw active link deg degrees in of instant avg", "gpu": "nvidia card",
	"util": "utilization utilisation utilz load busy", "used": "usage use", "mem": "memory vram fb", "temp": "temperature",
	"power": "pwr", "limit": "cap", "clock": "clocks clk freq frequency speed", "sm": "core graphics gr gfx",
	"throttle": "throttling", "reasons": "reason hex mask", "gen": "generation", "width": "lanes",
	"[%": "% pct percent percentage perc", "[ratio": "ratio frac fraction", "[w": "w watt watts", "[mw": "mw", "[c": "c celsius degc",
	"[mhz": "mhz", "[ghz": "ghz", "[mib": "mib mb", "[gib": "gib gb", "[kib": "kib kb", "[b": "bytes",
})

// meanings gives the field for a name's words, in alphabetical order and without "gpu". A unit, where one is given, tells them apart.
var meanings = byForm(map[string]string{
	"utilization.gpu":             "util sm+util used+[%",
	"utilization.memory":          "mem+util",
	"memory.used":                 "mem+used mem+used+[mib mem+[mib mem+[gib mem+[kib mem+[b",
	"temperature.gpu":             "temp sm+temp",
	"temperature.memory":          "mem+temp",
	"temperature.gpu.tlimit":      "temp+tlimit tlimit",
	"power.draw":                  "power power+used [w",
	"power.limit":                 "limit+power enforced+limit+power",
	"clocks.sm":                   "clock+sm sm+[mhz",
	"clocks.max.sm":               "clock+max+sm",
	"clocks.mem":                  "clock+mem mem+[mhz",
	"clocks_event_reasons.active": "throttle reasons+throttle clock+reasons+throttle",
	"pcie.link.width.current":     "pcie+width",
	"pcie.link.width.max":         "max+pcie+width",
	"pcie.link.gen.current":       "gen+pcie",
})

// gpusOwn says what a lone word or unit means after "gpu".
var gpusOwn = map[string]string{"clock": "clock+sm", "mhz": "clock+sm", "used": "util", "%": "util", "c": "temp"}

// rivals are the fields that a name leaves a choice between.
var rivals = map[string][]string{
	"clock":       {"clocks.sm", "clocks.mem"},
	"mem":         {"memory.used", "utilization.memory"},
	"mem+used+[%": {"memory.used", "utilization.memory"},
}

func byForm(forms map[string]string) map[string]string {
	all := map[string]string{}
	for meaning, names := range forms {
		for name := range strings.FieldsSeq(names) {
			all[name] = meaning
		}
	}
	return all
}

// longestName bounds the work on a cell that is no name.
const longestName = 60

// renamed reads a column's name that is not nvidia-smi's own.
func renamed(name string) (c column) {
	if len(name) > longestName {
		return c
	}
	var words []string
	numbered := false
	for _, word := range wordPattern.FindAllString(name, -1) {
		word = strings.ReplaceAll(word, " ", "")
		if usual, ok := spellings[word]; ok {
			word = usual
		}
		switch {
		case word == "":
		case word == "gpu":
			c.ofGPU = true
		case word[0] == '[':
			c.unit = word[1:]
		case word[0] <= '9':
			numbered = true
		default:
			words = append(words, word)
		}
	}
	slices.Sort(words)
	bare := strings.Join(slices.Compact(words), "+")
	if c.ofGPU {
		bare = cmp.Or(gpusOwn[cmp.Or(bare, c.unit)], bare)
	}
	for _, key := range []string{strings.TrimPrefix(bare+"+["+c.unit, "+"), bare} {
		if c.rivals = rivals[key]; c.rivals != nil {
			return c
		}
		if field, ok := meanings[key]; ok {
			return c.meaning(field, name, numbered)
		}
	}
	return column{}
}

func (c column) meaning(field, name string, numbered bool) column {
	s := aliases[readings.Key(field)]
	switch {
	case numbered && c.ofGPU:
		c.doubt = errors.New("is one GPU's: save a row for each GPU, with an index column")
	case numbered:
		return column{}
	case c.unit != "" && quantities[c.unit] != quantities[strings.ToLower(s.unit)]:
		c.doubt = fmt.Errorf("is not in a unit of %s: rename it, or convert it", field)
	default:
		// Where a file has both, nvidia-smi's own name wins, and the SM clock over the graphics clock.
		c.alias, c.renamed = alias{s.field, 100}, true
		if strings.Contains(name, "gr") {
			c.rank++
		}
	}
	return c
}

// quantities says which units can stand for each other.
var quantities = byForm(map[string]string{"share": "% ratio", "power": "w mw", "heat": "c", "rate": "mhz ghz", "size": "b kib mib gib"})

// settleRivals marks each ambiguous column, unless the file has its likelier meaning under another name.
func settleRivals(columns []column) {
	for i, c := range columns {
		if c.rivals != nil && !slices.ContainsFunc(columns, func(other column) bool { return other.field == aliases[readings.Key(c.rivals[0])].field }) {
			columns[i].doubt = fmt.Errorf("could be %s: rename it to the one that it is", strings.Join(c.rivals, " or "))
		}
	}
}

// otherKeys gives nvidia-smi's key for the other names of the columns that identify a GPU.
var otherKeys = byForm(map[string]string{
	"index": "gpuid gpuidx gpunum gpunumber gpuno idx device deviceid deviceindex",
	"name":  "model gpumodel devicename",
	"when":  "datetime ts isotime timeiso timeutc utc utctime unixtime walltime epoch epochs epochsec epochms",
})

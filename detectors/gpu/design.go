package gpu

import (
	"regexp"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// design is what a GPU's name says of how it is built to behave.
type design uint8

const (
	named design = 1 << iota
	// desktop cards give up their boost to keep a target temperature, and sit in slots of any width.
	desktop
	// laptop GPUs narrow their link to save power, and a virtual GPU reports a link that is not its own.
	laptop
	virtual
	// socketed modules always have all their PCIe lanes.
	socketed
	// amd cards are built to run some 15 °C hotter than NVIDIA's.
	amd
)

var designNames = map[design]*regexp.Regexp{
	desktop:  regexp.MustCompile(`(?i)GeForce|TITAN|Quadro|\b[GR]TX|Radeon`),
	laptop:   regexp.MustCompile(`(?i)Laptop|Mobile|Max-Q Design|\bMX ?\d`),
	virtual:  regexp.MustCompile(`(?i)\bGRID\b|vGPU|-\d+[ABCQ]$`),
	socketed: regexp.MustCompile(`SXM[45]|H100 80GB HBM3`),
	amd:      regexp.MustCompile(`(?i)\bAMD\b|Instinct|Radeon|\bMI\d|^102-`), // The exporter gives a part number.
}

func (d *design) learn(c *detect.Check) {
	if d.is(named) || c.Device.Model == "" {
		return
	}
	*d = named
	for trait, pattern := range designNames {
		if pattern.MatchString(c.Device.Model) {
			*d |= trait
		}
	}
}

// guess marks a GPU with no name, as in W&B's older files, as a desktop card if it has the memory and the boost of one.
func (d *design) guess(memoryMHz, fastestMHz float64) {
	// HBM reports a lower clock than this, and few server cards with GDDR boost any higher.
	const gddrMHz, serverBoostMHz = 4500, 1740
	if *d == 0 && memoryMHz >= gddrMHz && fastestMHz > serverBoostMHz {
		*d = desktop
	}
}

func (d design) is(traits design) bool { return d&traits != 0 }

// busyActivity is the least activity of a GPU that is working.
const busyActivity = 0.5

// activityOf returns an event's utilisation, or the nearest signal to it.
func activityOf(e *event.Event) (activity float64, known bool) {
	for _, v := range e.Values {
		switch v.Signal {
		case event.GPUUtilization:
			return v.Number, true
		case event.GPUSMActive, event.GPUSMOccupancy:
			// These read far lower on a GPU that is working well.
			activity, known = max(activity, min(5*v.Number, 1)), true
		}
	}
	return activity, known
}

// Package mdstat reads the state of Linux's software RAID from /proc/mdstat.
package mdstat

import (
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Name is the source's name.
const Name = "mdstat"

var (
	heading   = regexp.MustCompile(`(?m)^\s*(Personalities :|md\w+ : (in)?active )`)
	arrayLine = regexp.MustCompile(`^\s*(md\w{1,64}) : (.*)`)
	diskCount = regexp.MustCompile(`\[(\d{1,4})/(\d{1,4})\] \[[U_]+\]`)
)

// Format reads a saved /proc/mdstat.
func Format() ingest.Format {
	return ingest.Format{Name: "mdstat", Recognise: heading.Match, Read: read}
}

// Tree reads /proc.
func Tree() ingest.Tree { return Format().OfFile("proc", "mdstat") }

func read(r io.Reader, file ingest.File, sink ingest.Sink) error {
	// awaited is the array whose disk counts are expected on the next line.
	var awaited string
	var awaitedAt int
	emit := func(array string, disks, active int) {
		values := event.Values{{Signal: event.NodeRAIDDisks, Number: float64(disks)}, {Signal: event.NodeRAIDActiveDisks, Number: float64(active)}}
		sink.Emit(event.Event{Type: event.TypeDevice, Source: Name, Device: array, Values: values.Possible()})
	}
	giveUp := func() {
		if awaited != "" {
			sink.Problem(file.Errorf(awaitedAt, "%s has no count of its disks", awaited))
		}
		awaited = ""
	}
	defer giveUp()
	return ingest.Lines(r, file, sink, func(number int, line []byte) {
		if match := arrayLine.FindSubmatch(line); match != nil {
			giveUp()
			array, words := string(match[1]), strings.Fields(string(match[2]))
			// An array without redundancy prints no counts, nor does a container, which has no level.
			if slices.Contains(words, "raid0") || slices.Contains(words, "linear") {
				disks, failed := members(words)
				emit(array, disks, disks-failed)
			} else if strings.Contains(string(match[2]), " raid") {
				awaited, awaitedAt = array, number
			}
		} else if match := diskCount.FindSubmatch(line); match != nil && awaited != "" {
			disks, _ := strconv.Atoi(string(match[1]))
			active, _ := strconv.Atoi(string(match[2]))
			emit(awaited, disks, active)
			awaited = ""
		}
	})
}

// members counts words such as sda1[0] and sdb1[1](F), but not spares.
func members(words []string) (disks, failed int) {
	for _, word := range words {
		if strings.Contains(word, "[") && !strings.HasSuffix(word, "(S)") {
			disks++
			failed += strings.Count(word, "(F)")
		}
	}
	if words[0] == "broken" {
		failed = max(failed, 1)
	}
	return disks, failed
}

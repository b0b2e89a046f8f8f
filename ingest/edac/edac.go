// Package edac reads the kernel's counts of RAM errors, for each memory controller.
package edac

import (
	"fmt"
	"io"
	"io/fs"
	"path"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Name is the source's name.
const Name = "edac"

// Tree reads /sys/devices/system/edac.
func Tree() ingest.Tree { return ingest.Tree{Name: "EDAC", Read: read} }

func read(root fs.FS, folder ingest.File, sink ingest.Sink) error {
	found := ingest.Locate(root, "sys/devices/system/edac/mc", "mc[0-9]*/ce_count")
	if len(found) == 0 {
		return ingest.ErrAbsent
	}
	for _, name := range found {
		controller := path.Dir(name)
		var values event.Values
		// A controller's counts include those of its rows, and the errors that no row could be found for.
		for _, count := range []struct {
			file   string
			signal event.Signal
		}{{"ce_count", event.NodeRAMCorrected}, {"ue_count", event.NodeRAMUncorrected}} {
			err := ingest.ReadIn(root, path.Join(controller, count.file), folder, func(r io.Reader, file ingest.File) error {
				var n uint64
				if _, err := fmt.Fscanf(io.LimitReader(r, 64), "%d\n", &n); err != nil {
					return file.Errorf(1, "not a count")
				}
				values.Set(count.signal, float64(n))
				return nil
			})
			if err != nil {
				sink.Problem(err)
			}
		}
		readings.EmitPossible(event.Event{Source: Name, Device: path.Base(controller), Values: values}, sink)
	}
	return nil
}

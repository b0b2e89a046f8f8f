package nvidia

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/gpus"
	"github.com/jobwatch-hpc/jobwatch/ingest/tool"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Command is the program that is looked for on PATH.
const Command = "nvidia-smi"

// runTimeout is generous, because a node of eight GPUs without persistence mode takes seconds to answer.
const runTimeout = 20 * time.Second

// SMI is the source that runs nvidia-smi. Poll and Processes may run at the same time.
type SMI struct {
	path      string
	inventory *gpus.Inventory
	// query is the fields that this driver knows, joined by commas.
	query string
	// lost holds the indices of the GPUs last reported missing.
	lost   map[string]bool
	remaps remaps

	polling, listing atomic.Bool
	worked           atomic.Bool
}

// NewSMI runs the program at path, and tells the inventory of the GPUs that it lists.
func NewSMI(path string, inventory *gpus.Inventory) *SMI {
	return &SMI{path: path, inventory: inventory, lost: map[string]bool{}}
}

// Name is "nvidia-smi".
func (*SMI) Name() string { return sourceName }

var lostLine = regexp.MustCompile(`(?mi)^Unable to determine the device handle for GPU ?(?:\d+: )?([0-9a-f]+:[0-9a-f:]+\.\d):.*\n?`)

// Poll queries every GPU.
func (s *SMI) Poll(ctx context.Context, now time.Time, sink ingest.Sink) error {
	if s.query == "" {
		help, err := s.run(ctx, &s.polling, "--help-query-gpu")
		if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
			return err
		}
		s.query = pickFields(help)
	}
	output, err := s.run(ctx, &s.polling, "--query-gpu="+s.query, "--format=csv,noheader,nounits")
	// With one GPU lost nvidia-smi fails, and may still list the others.
	lost, rows := lostLine.FindAllSubmatch(output, -1), 0
	file := ingest.File{Name: sourceName}
	if err == nil && !strings.Contains(s.query, "remapped_rows") {
		s.refreshRemaps(ctx, now)
	}
	if err == nil || len(lost) > 0 || bytes.Contains(output, []byte("[GPU "+requiresReset+"]")) {
		_ = readCSV(bytes.NewReader(append([]byte(s.query+"\n"), lostLine.ReplaceAll(output, nil)...)), file, sink, func(g *gpu, line int) {
			rows++
			g.readings = append(g.readings, s.remaps.byUUID[g.UUID]...)
			s.emit(g, file, line, sink)
		})
	}
	for _, match := range lost {
		s.inventory.Refresh(now)
		address := gpus.PCI(string(match[1]))
		card, _ := s.inventory.Find(address)
		card.Index = cmp.Or(card.Index, address)
		s.emit(&gpu{Card: card, lost: true}, file, 0, sink)
	}
	if rows > 0 || len(lost) > 0 {
		s.worked.Store(true)
		return nil
	}
	// Another driver may be loaded by the next poll.
	s.query = ""
	return cmp.Or(err, fmt.Errorf("%s listed no GPU: %.200q", s.path, output))
}

func (s *SMI) emit(g *gpu, file ingest.File, line int, sink ingest.Sink) {
	s.inventory.Note(g.Card)
	if g.mig {
		s.inventory.NoteMIG()
	}
	if s.lost[g.Index] && !g.lost {
		g.readings = append(g.readings, reading{alias{field: &field{signal: event.GPUMissing}}, 0})
	}
	s.lost[g.Index] = g.lost
	g.emit(file, line, sink)
}

// pickFields takes each field's best name that the help lists, because one unknown name fails the whole query.
func pickFields(help []byte) string {
	picked := []string{"index", "uuid", "name", "pci.bus_id"}
	choices := []string{"mig.mode.current"}
	for _, f := range fields {
		choices = append(choices, f.query)
	}
	if !bytes.Contains(help, []byte(`"index"`)) {
		return strings.Join(picked, ",") + "," + everyDriversFields
	}
	for _, names := range choices {
		for name := range strings.FieldsSeq(names) {
			if bytes.Contains(help, []byte(`"`+name+`"`)) {
				picked = append(picked, name)
				break
			}
		}
	}
	return strings.Join(picked, ",")
}

const everyDriversFields = "utilization.gpu,utilization.memory,memory.used,temperature.gpu,power.draw,enforced.power.limit," +
	"clocks.sm,clocks.max.sm,clocks_throttle_reasons.active,ecc.errors.corrected.volatile.total,ecc.errors.uncorrected.volatile.total"

// Processes lists the processes that compute on each GPU.
func (s *SMI) Processes(ctx context.Context) ([]gpus.Process, error) {
	if s.inventory.HasMIG() {
		// Only the full report, which is slow, tells a process's MIG instance.
		output, err := s.run(ctx, &s.listing, "-q", "-x")
		if err != nil {
			return nil, err
		}
		p := report{file: ingest.File{Name: sourceName}, sink: &ingest.Collected{}}
		err = p.readXML(bytes.NewReader(output))
		return p.processes, err
	}
	output, err := s.run(ctx, &s.listing, "--query-compute-apps=gpu_uuid,pid", "--format=csv,noheader,nounits")
	var processes []gpus.Process
	for line := range strings.Lines(string(output)) {
		uuid, text, _ := strings.Cut(line, ",")
		if pid, err := strconv.Atoi(strings.TrimSpace(text)); err == nil {
			processes = append(processes, gpus.Process{PID: pid, GPU: strings.TrimSpace(uuid)})
		}
	}
	return processes, err
}

// run returns the program's output, even when it fails. A faulty GPU can make nvidia-smi unkillable,
// so run does not wait for it to exit, and busy keeps a second copy from starting meanwhile.
func (s *SMI) run(ctx context.Context, busy *atomic.Bool, args ...string) ([]byte, error) {
	// Where the site has given no path, a missing program or driver only means that this is no NVIDIA node.
	optional := s.path == Command && !s.worked.Load()
	if _, err := exec.LookPath(s.path); err != nil && optional {
		return nil, ingest.ErrAbsent
	}
	if !busy.CompareAndSwap(false, true) {
		return nil, fmt.Errorf("%s has still not returned from an earlier run", s.path)
	}
	ctx, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()
	var output []byte
	done := make(chan error, 1)
	go func() {
		var err error
		output, _, err = tool.Command{Path: s.path, Args: args}.Output(ctx)
		busy.Store(false)
		done <- err
	}()
	select {
	case <-ctx.Done():
		return nil, fmt.Errorf("%s did not answer: %w", s.path, ctx.Err())
	case err := <-done:
		exit, exited := errors.AsType[*exec.ExitError](err)
		if !exited {
			return output, err
		}
		const noDevices, noDriver = 6, 9
		if code := exit.ExitCode(); optional && (code == noDevices || code == noDriver) && len(s.inventory.Cards()) == 0 {
			return nil, ingest.ErrAbsent
		}
		return output, fmt.Errorf("%w: %.200q", err, bytes.TrimSpace(output))
	}
}

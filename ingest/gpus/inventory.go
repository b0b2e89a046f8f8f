// Package gpus tracks one node's GPUs: their indices, minor numbers and UUIDs, the source that reads them, and the jobs that hold them.
package gpus

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Card is one GPU under all its names. What is unknown is empty.
type Card struct {
	// Index is the one that nvidia-smi shows, and Minor the N of /dev/nvidiaN. They need not agree.
	Index, Minor     string
	UUID, PCI, Model string
}

// rereadEvery is how often the driver's list is read. It changes only when the driver is reloaded.
const rereadEvery = 5 * time.Minute

// Inventory is a node's table of GPUs. It keeps a GPU that the driver has lost. It is safe for concurrent use.
type Inventory struct {
	proc string

	mu    sync.Mutex
	byPCI map[string]Card
	// indices holds, by UUID, the index under which a source has reported each GPU.
	indices map[string]string
	read    time.Time
	mig     atomic.Bool
}

// NewInventory learns from the NVIDIA driver's files under proc, and from what it is told.
func NewInventory(proc string) *Inventory {
	return &Inventory{proc: proc, byPCI: map[string]Card{}, indices: map[string]string{}}
}

var pciAddress = regexp.MustCompile(`(?i)^(?:PCI:)?(?:0{0,4}([0-9a-f]{4}):)?([0-9a-f]{2}:[0-9a-f]{2})(?:\.\d)?$`)

// PCI writes a PCI address as the kernel's Xid lines do, such as 0000:9b:00. It is empty for anything else.
func PCI(address string) string {
	m := pciAddress.FindStringSubmatch(address)
	if m == nil {
		return ""
	}
	return strings.ToLower(cmp.Or(m[1], "0000") + ":" + m[2])
}

// Refresh reads the driver's list of GPUs if that is due, and reports whether the node is known to have any of NVIDIA's.
func (inv *Inventory) Refresh(now time.Time) bool {
	inv.mu.Lock()
	due := len(inv.byPCI) == 0 || now.Sub(inv.read).Abs() >= rereadEvery
	if due {
		inv.read = now
	}
	inv.mu.Unlock()
	if due {
		// These reads wait for the driver, which a sick GPU can hang, so they are made without the lock.
		folder := filepath.Join(inv.proc, "driver/nvidia/gpus")
		entries, _ := os.ReadDir(folder)
		for _, entry := range entries {
			text, _ := os.ReadFile(filepath.Join(folder, entry.Name(), "information"))
			inv.Note(parseInformation(entry.Name(), string(text)))
		}
	}
	inv.mu.Lock()
	defer inv.mu.Unlock()
	return len(inv.byPCI) > 0
}

func parseInformation(address, text string) Card {
	card := Card{PCI: PCI(address)}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(line, ":")
		// A lost GPU's values are question marks.
		value = strings.TrimSpace(value)
		if strings.Contains(value, "?") || value == "Unknown" {
			continue
		}
		switch name {
		case "Model":
			card.Model = value
		case "GPU UUID":
			card.UUID = value
		case "Device Minor":
			card.Minor = value
		}
	}
	return card
}

// Note adds what a source knows of a GPU.
func (inv *Inventory) Note(c Card) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if c.UUID != "" && c.Index != "" {
		inv.indices[c.UUID] = c.Index
	}
	if known := inv.byPCI[c.PCI]; c.PCI != "" {
		inv.byPCI[c.PCI] = Card{
			PCI: c.PCI, UUID: cmp.Or(c.UUID, known.UUID), Model: cmp.Or(c.Model, known.Model), Minor: cmp.Or(c.Minor, known.Minor),
		}
	}
}

// Cards lists the GPUs in PCI order, which gives the index of any that no source has reported.
func (inv *Inventory) Cards() []Card {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	cards := make([]Card, 0, len(inv.byPCI))
	for position, address := range slices.Sorted(maps.Keys(inv.byPCI)) {
		c := inv.byPCI[address]
		c.Index = cmp.Or(inv.indices[c.UUID], strconv.Itoa(position))
		cards = append(cards, c)
	}
	return cards
}

// Find returns the GPU with a UUID or a PCI address.
func (inv *Inventory) Find(name string) (Card, bool) {
	for _, c := range inv.Cards() {
		if name != "" && (c.UUID == name || c.PCI == name) {
			return c, true
		}
	}
	return Card{}, false
}

// NoteMIG records that the node has a GPU that is split into instances.
func (inv *Inventory) NoteMIG() { inv.mig.Store(true) }

// HasMIG reports whether a GPU has been seen split into instances.
func (inv *Inventory) HasMIG() bool { return inv.mig.Load() }

// complete records the GPU's names from an event, and fills in the event's index, model and minor number.
func (inv *Inventory) complete(e *event.Event) {
	if strings.Contains(e.Device, ".") {
		inv.NoteMIG()
	}
	if e.Device != e.UUID {
		inv.Note(Card{UUID: e.UUID, Index: e.Device})
	}
	card, ok := inv.Find(e.UUID)
	if !ok {
		return
	}
	e.Device, e.Model = card.Index, cmp.Or(e.Model, card.Model)
	if minor, err := strconv.ParseFloat(card.Minor, 64); err == nil && event.GPUMinor.Possible(minor) {
		e.Values.Set(event.GPUMinor, minor)
	}
}

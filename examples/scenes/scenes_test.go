package scenes

import (
	"bytes"
	"flag"
	"os"
	"testing"
	"time"
)

var update = flag.Bool("update", false, "write the example files anew")

func TestTheExampleFileIsWhatItsGeneratorMakes(t *testing.T) {
	const path = "../hot-gpu.jsonl"
	made, err := Lines(HotGPU(time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC)))
	if err == nil && *update {
		err = os.WriteFile(path, made, 0o644)
	}
	if err != nil {
		t.Fatal(err)
	}
	if shipped, _ := os.ReadFile(path); !bytes.Equal(shipped, made) || len(made) > 200_000 {
		t.Errorf("%s has %d bytes, and the generator makes %d: run make schemas", path, len(shipped), len(made))
	}
}

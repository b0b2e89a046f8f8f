package scalars

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
)

func read(s trainlog.Settings, name, content string) (string, ingest.Collected) {
	var sink ingest.Collected
	for _, format := range []ingest.Format{TensorBoard(s), JSON(s), CSV(s)} {
		if !format.Recognise([]byte(content)) {
			continue
		}
		if err := format.Read(strings.NewReader(content), ingest.File{Name: name, Job: "j"}, &sink); err != nil {
			sink.Problem(err)
		}
		var all []string
		for _, e := range sink.Events {
			all = append(all, fmt.Sprint(strings.Repeat("'", e.Attempt), e.Step, e.Values))
		}
		for _, problem := range sink.Problems {
			all = append(all, problem.Error())
		}
		return strings.Join(all, "; "), sink
	}
	return "not recognised", sink
}

func field(number protowire.Number, data []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), data)
}

func withSum(data []byte) []byte {
	sum := crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
	return binary.LittleEndian.AppendUint32(data, (sum>>15|sum<<17)+0xa282ead8)
}

// record is one scalar, as PyTorch writes it or else as TensorFlow 2 does.
func record(step uint64, tag string, value float32, tensor bool) string {
	number := binary.LittleEndian.AppendUint32(nil, math.Float32bits(value))
	if tensor {
		number = field(8, append([]byte{1 << 3, 1}, field(4, number)...))
	} else {
		number = append([]byte{2<<3 | 5}, number...)
	}
	message := protowire.AppendFixed64([]byte{1<<3 | 1}, math.Float64bits(1.7e9+0.5+2*float64(step)))
	message = protowire.AppendVarint(append(message, 2<<3), step)
	message = append(message, field(5, field(1, append(field(1, []byte(tag)), number...)))...)
	return string(withSum(binary.LittleEndian.AppendUint64(nil, uint64(len(message))))) + string(withSum(message))
}

func files() map[string]string {
	one := record(1, "train/loss", 2.5, false)
	events := record(1, "aux_loss", 9, false) + one + record(1, "train/grad_norm", 3, false) + record(1, "eval/loss", 7, false) +
		record(512, "train/loss vs samples", 2.5, false) + record(2, "train/loss", 2, true)
	return map[string]string{
		events:                           "1 [{loss 2.5} {grad_norm 3}]; 2 [{loss 2} {step_seconds 2}]",
		one + one[:20]:                   "1 [{loss 2.5}]; f: record 2, at byte 48: the file is cut short",
		one[:20] + "?" + one[21:] + one:  "1 [{loss 2.5}]; f: record 1, at byte 0: the checksum is wrong",
		one + "?" + one[1:]:              "1 [{loss 2.5}]; f: record 2, at byte 48: the length is damaged",
		record(1, "accuracy", 0.5, true): "f: no training loss was found in it (sources.logs.loss can name it)",

		"epoch,step,train_loss_epoch,train_loss_step,val_loss,grad_norm\n0,9,,2.5,,\n0,9,,,,3\n0,9,2.7,,2.9,\n1,19,,nan,,\n": "9 [{loss 2.5} {grad_norm 3}]; 19 [{loss NaN}]",
		"Step,a - train/loss__MIN,a - train/loss,b - train/loss\n0,1,2.5,9\n1,,,8\n":                                         "0 [{loss 2.5}]",
		"Run 5\nEpoch;Loss;Timestamp\n1;2,5;2026-01-01 10:00:00\n2;x;\n3;1,5;2026-01-01 10:01:00\n1;2,5;\n":                  `1 [{loss 2.5}]; 3 [{loss 1.5} {step_seconds 30}]; '1 [{loss 2.5}]; f:4: loss: "x" is not a number`,
		"epoch,phase,loss\n1,train,2.5\n1,val,9\n2,train,2\n":                                                                "1 [{loss 2.5}]; 2 [{loss 2}]",
		"step;loss;timestamp\n1.000;2,5;14 Mar 2026 10:00:00\n2 000;2;3/14/2026 10:01:40\n":                                  "1000 [{loss 2.5}]; 2000 [{loss 2} {step_seconds 0.1}]",
		"Epoch 1, step 5, loss 0.3\n":                                         "not recognised",
		"step,loss,timestamp\n1,2.5,46095.4166666667\n2,2,46095.4173611111\n": "1 [{loss 2.5}]; 2 [{loss 2} {step_seconds 60}]",
		"step,loss,time\n1,2.5,46095.5\n2,2,46095.5006944444\n":               "1 [{loss 2.5}]; 2 [{loss 2} {step_seconds 60}]",
		"step,loss,time\n1,2.5,46095.5\n": `f:2: time: 46095.5 is ambiguous: it may be seconds or a spreadsheet's date. Name the column "elapsed" or "date"; ` +
			"f: no training loss was found in it (sources.logs.loss can name it)",
		"starting\nepoch,loss\nstep 1 loss 2.5\nstep 2 loss 2\n": "not recognised",
		"step,val_loss\n1,2\n": "not recognised",

		`{"log_history": [{"loss": NaN, "note": "NaN \" x", "epoch": 0.5, "step": 1}, {"eval_loss": 3, "step": 1}, 5, {"loss": 2, "epoch": 1.0, "step": 2}, {"train_loss": 9, "train_runtime": 1, "step": 2}]}`: "1 [{loss NaN}]; 2 [{loss 2}]; f: record 3 is not an object of metrics",
		"```json\n[{\"loss\": 2.5, \"step\": 4}]\n```\n":        "4 [{loss 2.5}]",
		`[{"loss": "2.5", "step": 1}, {"loss": [], "step": 2}]`: `1 [{loss 2.5}]; f: record 2: "loss" is not a number`,
		"{\"log_history\": [\n{\"loss\": 2.5,":                  "f:2: unexpected end of JSON input",
	}
}

func TestFiles(t *testing.T) {
	for content, want := range files() {
		if got, _ := read(trainlog.Settings{}, "f", content); got != want {
			t.Errorf("%q:\n got %s\nwant %s", content, got, want)
		}
	}
}

func TestNamedColumns(t *testing.T) {
	if got, _ := read(trainlog.Settings{Loss: "b - train/loss"}, "f", "Step,a - train/loss,b - train/loss\n0,2.5,9\n"); got != "0 [{loss 9}]" {
		t.Errorf("a run of a W&B export: %s", got)
	}
	if got, _ := read(trainlog.Settings{}, "run-test-tag-train_loss.csv", "Wall time,Step,Value\n1700000000.5,1,2.5\n"); got != "1 [{loss 2.5}]" {
		t.Errorf("a download from TensorBoard: %s", got)
	}
}

func FuzzFiles(f *testing.F) {
	for content := range files() {
		f.Add(content)
	}
	f.Fuzz(func(t *testing.T, content string) {
		// With right checksums around it, the content reaches the decoder of events too.
		framed := string(withSum(binary.LittleEndian.AppendUint64(nil, uint64(len(content))))) + string(withSum([]byte(content)))
		for _, file := range []string{content, framed} {
			_, sink := read(trainlog.Settings{}, "f", file)
			for _, e := range sink.Events {
				if err := e.Validate(); err != nil {
					t.Error(err)
				}
			}
		}
	})
}

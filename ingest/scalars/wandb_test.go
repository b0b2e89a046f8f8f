package scalars

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"pgregory.net/rapid"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const runStart = 1_700_000_000

func chunkOf(kind byte, data string) string {
	body := append([]byte{kind}, data...)
	header := binary.LittleEndian.AppendUint32(nil, crc32.ChecksumIEEE(body))
	return string(binary.LittleEndian.AppendUint16(header, uint16(len(data)))) + string(body)
}

// wandbFile lays records out in blocks.
func wandbFile(records ...string) string {
	var file strings.Builder
	file.WriteString(wandbMagic + "\x00")
	for _, rest := range records {
		for first, last := true, false; !last; first = false {
			if room := blockBytes - file.Len()%blockBytes; room < chunkHeaderBytes {
				file.Write(make([]byte, room))
			}
			size := min(len(rest), blockBytes-file.Len()%blockBytes-chunkHeaderBytes)
			last = size == len(rest)
			kind := map[[2]bool]byte{{true, true}: chunkWhole, {true, false}: chunkFirst, {false, false}: chunkMiddle, {false, true}: chunkLast}
			file.WriteString(chunkOf(kind[[2]bool{first, last}], rest[:size]))
			rest = rest[size:]
		}
	}
	return file.String()
}

func nested(number protowire.Number, parts ...string) string {
	return string(field(number, []byte(strings.Join(parts, ""))))
}

func varint(value int64) string { return string(protowire.AppendVarint([]byte{1 << 3}, uint64(value))) }

// items encodes pairs such as "loss=2.5 epoch=1".
func items(number protowire.Number, pairs string) string {
	var all strings.Builder
	for pair := range strings.FieldsSeq(pairs) {
		key, value, _ := strings.Cut(pair, "=")
		all.WriteString(nested(number, nested(1, key), nested(16, value)))
	}
	return all.String()
}

func runOn(host string) string { return nested(17, nested(13, host), nested(17, varint(runStart))) }

func logged(step int, pairs string) string {
	return nested(2, items(1, fmt.Sprintf("_step=%d _runtime=%[1]d.25 _timestamp=%d.5 %s", step, runStart+step, pairs)))
}

func sampled(second int64, pairs string) string {
	return nested(7, nested(2, varint(runStart+second)), items(3, pairs))
}

func exited(code int64) string { return nested(18, varint(code)) }

func printed(size int) string { return nested(13, nested(3, strings.Repeat("x", size))) }

func describeRun(s trainlog.Settings, content string) string {
	var got ingest.Collected
	if err := WandB(s).Read(strings.NewReader(content), ingest.File{Name: "f", Job: "j"}, &got); err != nil {
		got.Problem(err)
	}
	var all []string
	for _, e := range got.Events {
		if e.Type != event.TypeStep {
			all = append(all, strings.Join(strings.Fields(fmt.Sprint(ingesttest.Line(e), " ", e.Node, " ", e.Model, " ", e.UUID, " @", e.Time.Unix()-runStart)), " "))
		} else if loss, ok := e.Values.Get(event.Loss); ok {
			all = append(all, fmt.Sprint(strings.Repeat("'", e.Attempt), e.Step, "=", loss))
		}
	}
	for _, problem := range got.Problems {
		all = append(all, problem.Error())
	}
	return strings.Join(all, "; ")
}

func wandbFiles() map[string][2]string {
	one, two := logged(1, "loss=2.5"), logged(2, "loss=2")
	header, whole := wandbFile(), wandbFile(one, two)
	long := wandbFile(one, printed(blockBytes), two)
	after := len(wandbFile(one))
	second := fmt.Sprintf("f: at byte %d: ", after)
	const cut = "the file is cut short, as when its run is killed or still going"
	return map[string][2]string{
		"the best loss comes later": {wandbFile(logged(0, "aux_loss=9"), logged(1, "val/loss=7 train/loss=2.5"), logged(2, "val/loss=7")), "1=2.5"},
		"the run's own counter":     {wandbFile(logged(0, "trainer/global_step=49 train_loss=2.5"), logged(1, "trainer/global_step=99 train_loss=2")), "49=2.5; 99=2"},
		"another thing's counter":   {wandbFile(one, logged(1, "global_step=500 accuracy=0.5"), two), "1=2.5; 2=2"},
		"a counter that restarts":   {wandbFile(logged(0, "iter=900 loss=2.5"), logged(1, "iter=950 loss=2"), logged(2, "iter=800 loss=3")), "900=2.5; 950=2; 800=3"},
		"a dictionary":              {wandbFile(logged(1, `train={"loss":NaN} loss={"_type":"histogram","loss":9}`)), "1=NaN"},
		"not finite":                {wandbFile(logged(1, `loss="NaN"`), logged(2, "loss=Infinity"), logged(3, "loss=null")), "1=NaN; 2=+Inf"},
		"a validation's rows":       {wandbFile(logged(1, `loss=2.5 phase="train"`), logged(2, `loss=9 phase="val"`)), "1=2.5"},
		"the Trainer's summary":     {wandbFile(one, logged(2, "loss=9 train/train_runtime=5")), "1=2.5"},
		"text for a loss":           {wandbFile(one, logged(2, `loss="high"`)), "1=2.5; " + second + `"loss": "high" is not a number`},
		"no loss":                   {wandbFile(logged(1, "accuracy=0.5")), "f: " + errNoLoss.Error()},

		"completed":   {wandbFile(runOn("n1.example.org"), one, runOn("n1"), exited(0), two), "j#0 running n1= @0; 1=2.5; 2=2; j#0 completed n1= @2"},
		"failed":      {wandbFile(runOn("n1"), nested(13, nested(2, varint(runStart+9))), exited(-1)), "j#0 running n1= @0; j#0 failed n1= @9"},
		"interrupted": {wandbFile(runOn("n1"), exited(255)), "j#0 running n1= @0; j#0 cancelled n1= @0"},
		"preempted":   {wandbFile(runOn(""), nested(23), exited(1)), "j#0 running unknown= @0; j#0 preempted unknown= @0"},

		"GPU readings": {
			wandbFile(runOn("n1"), nested(26, nested(24, nested(1, "A30"), nested(5, "GPU-a")), nested(24, nested(1, "A40"), nested(5, "GPU-b"))), one,
				sampled(1, "cpu=5 gpu.0.gpu=0 gpu.0.temp=0 gpu.1.gpu=98.0 gpu.1.memory=50 gpu.1.memoryAllocated=9 gpu.1.memoryAllocatedBytes=2e9 gpu.1.temp=80 "+
					"gpu.1.powerWatts=250.5 gpu.1.enforcedPowerLimitWatts=300 gpu.1.smClock=1400 gpu.1.memoryClock/l:n1=1215"), two),
			"j#0 running n1= @0; 1=2.5; j#0 running n1=1 @1; 0 gpu_utilization_ratio=0 n1 A30 GPU-a @1; " +
				"1 gpu_memory_bandwidth_ratio=0.5 gpu_memory_clock_mhz=1215 gpu_memory_used_bytes=2000000000 gpu_power_limit_watts=300 gpu_power_watts=250.5 " +
				"gpu_sm_clock_mhz=1400 gpu_temperature_celsius=80 gpu_utilization_ratio=0.98 n1 A40 GPU-b @1; 2=2",
		},
		"a neighbour's GPU": {
			wandbFile(runOn("n1"), sampled(1, "gpu.0.gpu=100 gpu.1.gpu=50 gpu.process.1.gpu=50")),
			"j#0 running n1= @0; j#0 running n1=1 @1; 0 gpu_utilization_ratio=1 n1 @1; 1 gpu_utilization_ratio=0.5 n1 @1",
		},
		"a neighbour leaves": {
			wandbFile(runOn("n1"), sampled(1, "gpu.0.gpu=100 gpu.1.gpu=100"), sampled(2, "gpu.0.memoryAllocatedBytes=0 gpu.1.gpu=0")),
			"j#0 running n1= @0; j#0 running n1=0,1 @1; 0 gpu_utilization_ratio=1 n1 @1; 1 gpu_utilization_ratio=1 n1 @1; " +
				"j#0 running n1=1 @2; 0 gpu_memory_used_bytes=0 n1 @2; 1 gpu_utilization_ratio=0 n1 @2",
		},
		"an impossible reading": {
			wandbFile(sampled(1, "gpu.0.temp=900 gpu.0.powerWatts=70")),
			`0 gpu_power_watts=70 unknown @1; f: at byte 7: "gpu.0.temp" cannot be 900, and is left out`,
		},
		"readings with no time": {wandbFile(nested(7, items(3, "gpu.0.temp=50"))), "f: at byte 7: the GPU readings have no time"},

		"cut in a chunk":     {whole[:len(whole)-1], "1=2.5; " + second + cut},
		"cut at a block":     {long[:blockBytes], "1=2.5; " + second + cut},
		"cut in the header":  {wandbMagic, "f: at byte 0: " + cut},
		"a wrong checksum":   {long[:200] + "?" + long[201:], "1=2.5; 2=2; " + second + "the checksum is wrong, so nothing is read until byte 32768"},
		"a wrong length":     {long[:after+5] + "\xff" + long[after+6:], "1=2.5; 2=2; " + second + "the length is damaged, so nothing is read until byte 32768"},
		"no start":           {wandbFile(one) + chunkOf(chunkLast, "x") + chunkOf(chunkWhole, two), "1=2.5; 2=2; " + second + "the record has no start"},
		"no end":             {wandbFile(one) + chunkOf(chunkFirst, "x") + chunkOf(chunkWhole, two), "1=2.5; 2=2; " + second + "the record has no end"},
		"an unknown chunk":   {header + chunkOf(9, "x") + chunkOf(chunkWhole, two), "2=2; f: at byte 7: the chunk is of an unknown kind, 9"},
		"not protobuf":       {wandbFile(one, "\x12\x05x", two), "1=2.5; 2=2; " + second + "not a protobuf message: unexpected EOF"},
		"an unknown version": {wandbMagic + "\x01" + whole[7:], "f: at byte 6: the format's version is 1, and jobwatch reads only 0"},
	}
}

func TestWandBFiles(t *testing.T) {
	for name, c := range wandbFiles() {
		if got := describeRun(trainlog.Settings{}, c[0]); got != c[1] {
			t.Errorf("%s:\n got %s\nwant %s", name, got, c[1])
		}
	}
}

func TestWandBNamedLoss(t *testing.T) {
	if got := describeRun(trainlog.Settings{Loss: "g/score"}, wandbFile(logged(1, "loss=9 g/score=2.5"))); got != "1=2.5" {
		t.Errorf("got %s", got)
	}
}

func TestWandBRecordOverTheLimit(t *testing.T) {
	got := describeRun(trainlog.Settings{}, wandbFile(printed(2*maxWandBRecord), logged(1, "loss=2.5")))
	if want := "1=2.5; f: at byte 7: the record is over the limit of 4 MiB"; got != want {
		t.Errorf("got %s", got)
	}
}

// offlineRun was written by wandb 0.25.1, on a host set to "node7". It logs an auxiliary loss at step 0, then a histogram,
// a validation loss and {"train": {"loss": L, "grad_norm": 0.5}} at steps 10, 20 and 30, and finishes with exit code 3.
func offlineRun(t testing.TB) string {
	content, err := os.ReadFile("testdata/offline.wandb")
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestAFileThatWandBWrote(t *testing.T) {
	got := ingesttest.ReadWhole(t, WandB(trainlog.Settings{}), offlineRun(t))
	if len(got.Events) != 5 || len(got.Problems) > 0 {
		t.Fatalf("got %+v", got)
	}
	for i, want := range []string{"10 2.5 0.5", "20 2.25 0.5", "30 NaN 0.5"} {
		e := got.Events[i+1]
		loss, _ := e.Values.Get(event.Loss)
		norm, _ := e.Values.Get(event.GradNorm)
		if step := fmt.Sprint(e.Step, loss, norm); step != want || e.Time.Before(got.Events[i].Time) {
			t.Errorf("got %s at %v, want %s", step, e.Time, want)
		}
	}
	if end := got.Events[4]; ingesttest.Line(end) != "wandb#0 failed node7=" || end.Spec.ExitCode != 3 || !end.Spec.Ended.After(end.Spec.Started) {
		t.Errorf("the end is %+v", end.Spec)
	}
}

// Sizes near a block's bring every length of padding, and chunks with no data.
func TestWandBRecordsSurviveAnyLayoutAndAnyCuts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var records, got []string
		for i, size := range rapid.SliceOfN(rapid.OneOf(rapid.IntRange(0, 8), rapid.IntRange(blockBytes-24, blockBytes), rapid.IntRange(0, 3*blockBytes)), 0, 6).Draw(t, "sizes") {
			records = append(records, strings.Repeat(fmt.Sprint(i), size))
		}
		log := &wandbLog{each: func(record []byte) error { got = append(got, string(record)); return nil }, problem: func(err error) { t.Error(err) }}
		for piece := range slices.Chunk([]byte(wandbFile(records...)), rapid.IntRange(50, 2*blockBytes).Draw(t, "piece")) {
			if _, err := log.Write(piece); err != nil {
				t.Fatal(err)
			}
		}
		if err := log.end(); err != nil || !slices.Equal(got, records) {
			t.Errorf("got %d records of %d, and %v", len(got), len(records), err)
		}
	})
}

func TestALongWandBRunIsStreamed(t *testing.T) {
	const steps = 2 * lookAhead
	var records []string
	for step := range steps {
		// A new name that is no better must not cost a step its pace.
		records = append(records, logged(step, fmt.Sprintf("loss=2.5 part%d_loss=9", step/1000)))
	}
	records = append(records, logged(steps, "loss=2.5 total_loss=3"))
	var got ingest.Collected
	early := 0
	atEnd := readerFunc(func([]byte) (int, error) { early = len(got.Events); return 0, io.EOF })
	if err := WandB(trainlog.Settings{}).Read(io.MultiReader(strings.NewReader(wandbFile(records...)), atEnd), ingest.File{}, &got); err != nil {
		t.Fatal(err)
	}
	if early < steps-lookAhead {
		t.Fatalf("only %d steps of %d came before the file's end", early, steps)
	}
	for _, e := range got.Events[1:early] {
		if fmt.Sprint(e.Values) != "[{loss 2.5} {step_seconds 1}]" {
			t.Fatalf("step %d has %v", e.Step, e.Values)
		}
	}
	if last := got.Events[len(got.Events)-1]; last.Step != steps || last.Stage.Loss != "total_loss" {
		t.Errorf("the last step is %+v", last)
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func FuzzWandB(f *testing.F) {
	f.Add(offlineRun(f))
	for _, c := range wandbFiles() {
		f.Add(c[0][:min(len(c[0]), 2<<10)])
	}
	for _, record := range []string{runOn("n1"), logged(1, `iter=5 train={"loss":2}`), sampled(1, "gpu.0.gpu=5 gpu.process.0.gpu=5"), exited(1)} {
		f.Add(record)
	}
	f.Fuzz(func(t *testing.T, content string) {
		// With right checksums around it, the content reaches the decoder of records too.
		for _, file := range []string{content, wandbFile(content, sampled(1, "gpu.0.gpu=5"), logged(2, "loss=2"), content)} {
			var got ingest.Collected
			_ = WandB(trainlog.Settings{}).Read(strings.NewReader(file), ingest.File{}, &got)
			for _, e := range got.Events {
				if err := e.Validate(); err != nil || len(e.Values.Possible()) < len(e.Values) {
					t.Errorf("emitted %+v: %v", e, err)
				}
			}
			liveLosses(file, 100)
		}
	})
}

package wire

import (
	"bytes"
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	pb "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

// fill draws every field by reflection, so that a field which is added to the vocabulary and not to the wire fails here.
func fill(t *rapid.T, v reflect.Value) {
	if rapid.IntRange(0, 3).Draw(t, "zero") == 0 {
		return
	}
	switch v.Kind() {
	case reflect.Struct:
		if _, isTime := v.Interface().(time.Time); isTime {
			v.Set(reflect.ValueOf(time.Unix(0, rapid.Int64Range(-1e17, 7e18).Draw(t, "time")).UTC()))
			return
		}
		for i := range v.NumField() {
			fill(t, v.Field(i))
		}
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(t, v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), rapid.IntRange(1, 3).Draw(t, "length"), 3))
		for i := range v.Len() {
			fill(t, v.Index(i))
		}
	case reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		fill(t, key)
		fill(t, value)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	case reflect.String:
		v.SetString(rapid.OneOf(rapid.SampledFrom([]string{"device", "step", "n01"}), rapid.StringN(0, 5, -1)).Draw(t, "text"))
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Uint16:
		v.SetUint(uint64(rapid.Uint16().Draw(t, "signal")))
	case reflect.Float64:
		v.SetFloat(rapid.Float64Range(-1e300, 1e300).Draw(t, "number"))
	default:
		v.SetInt(rapid.Int64().Draw(t, "integer"))
	}
}

func roundTrip(t rapid.TB, events []event.Event) []event.Event {
	data, err := Encode(events)
	if err != nil {
		t.Fatal(err)
	}
	got, err := Decode(nil, data)
	if err != nil {
		t.Fatal(err)
	}
	return got
}

func TestEveryFieldOfEveryEventSurvives(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var events []event.Event
		fill(t, reflect.ValueOf(&events).Elem())
		if got := roundTrip(t, events); !reflect.DeepEqual(got, events) {
			t.Fatalf("got %+v, want %+v", got, events)
		}
	})
}

func TestOddValuesStayWhatTheyAre(t *testing.T) {
	got := roundTrip(t, []event.Event{
		{Time: time.Unix(0, 0), Text: "\xff", Node: "\xfe", Values: event.Values{{Number: math.NaN()}, {Number: math.Inf(-1)}}},
		{Time: time.Date(9000, 1, 1, 0, 0, 0, 0, time.UTC)}, {Time: time.Date(900, 1, 1, 0, 0, 0, 0, time.UTC)},
	})
	if e := got[0]; e.Time.Unix() != 0 || e.Text != "\xff" || e.Node != "\xfe" || !math.IsNaN(e.Values[0].Number) || !math.IsInf(e.Values[1].Number, -1) {
		t.Errorf("got %+v", e)
	}
	if got[1].Time.Year() <= 2200 || got[2].Time.Year() >= 1969 || got[2].Time.IsZero() {
		t.Errorf("absurd times became %v and %v", got[1].Time, got[2].Time)
	}
}

// interval is one node's message: 8 GPUs of 20 values, and 80 values of other devices.
func interval() []event.Event {
	var events []event.Event
	for device := range 12 {
		e := event.Event{
			Type: event.TypeDevice, Time: time.Unix(1772445600, 0).UTC(), Source: "gpu", Node: "n0001",
			Device: fmt.Sprint(device), UUID: fmt.Sprintf("GPU-%036d", device), Model: "NVIDIA H100 80GB HBM3",
		}
		for signal := range 20 {
			e.Values.Set(event.Signal(signal), float64(device*signal))
		}
		events = append(events, e)
	}
	return events
}

func TestAStampGivesTheSentTimeAndLeavesTheBatchAlone(t *testing.T) {
	data, _ := Encode(interval())
	data = append(data, 0)[:len(data)]
	first, second := time.Unix(1, 0).UTC(), time.Unix(2, 0).UTC()
	stamped := Stamp(data, first)
	Stamp(data, second)
	got, err := Decode(nil, stamped)
	if err != nil || got[0].Sent != first || got[11].Sent != first {
		t.Fatalf("got %+v, %v", got, err)
	}
	// Events share one array of values, which growing one of them must not show.
	got[0].Values.Set(63, 1)
	if !reflect.DeepEqual(got[1].Values, interval()[1].Values) {
		t.Errorf("a neighbour's values became %v", got[1].Values)
	}
}

func TestSplitKeepsOrderUnderTheLimit(t *testing.T) {
	events := make([]event.Event, 3*MaxEvents)
	for i := range events {
		events[i] = event.Event{Type: event.TypeStep, Job: "7", Step: int64(i)}
	}
	events[5].Text = strings.Repeat("x", 50_000)
	batches, err := Split(events, 40_000)
	if err == nil || !strings.Contains(err.Error(), `step event (job "7"`) {
		t.Errorf("got %v", err)
	}
	var got []event.Event
	for _, batch := range batches {
		if got, err = Decode(got, batch); err != nil || len(batch) > 40_000 {
			t.Fatalf("a batch of %d bytes: %v", len(batch), err)
		}
	}
	if !reflect.DeepEqual(got, append(events[:5], events[6:]...)) {
		t.Errorf("got %d events back", len(got))
	}
}

func TestDamageIsRefused(t *testing.T) {
	one := []uint32{0}
	for name, batch := range map[string]*pb.Batch{
		"a newer version":  {Version: formatVersion + 1},
		"too many events":  {Version: formatVersion, Types: make([]uint32, MaxEvents+1)},
		"an unknown name":  {Version: formatVersion, Types: []uint32{1}},
		"a long name":      {Version: formatVersion, NameLengths: []uint32{1}},
		"a long column":    {Version: formatVersion, Types: one, Steps: []int64{1, 2}},
		"missing values":   {Version: formatVersion, Types: one, ValueCounts: []uint32{1}},
		"a stray detail":   {Version: formatVersion, Types: one, Details: []*pb.BatchDetail{{Index: 1}}},
		"a broken command": {Version: formatVersion, Types: one, Details: []*pb.BatchDetail{{Command: []byte("{")}}},
	} {
		data, _ := proto.Marshal(batch)
		if got, err := Decode(make([]event.Event, 2), data); err == nil || len(got) != 2 {
			t.Errorf("%s: %d events, error %v", name, len(got), err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, events := range [][]event.Event{interval()[:2], {{Type: event.TypeJob, GPUs: []string{"0"}, Spec: &event.JobSpec{User: "u"}}}} {
		data, _ := Encode(events)
		f.Add(Stamp(data, time.Unix(1, 0)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		events, err := Decode(nil, data)
		if err != nil {
			return
		}
		first, err := Encode(events)
		if err != nil {
			return
		}
		if second, _ := Encode(roundTrip(t, events)); !bytes.Equal(first, second) {
			t.Errorf("%q became %q", first, second)
		}
	})
}

func BenchmarkDecodeANodesInterval(b *testing.B) {
	data, _ := Encode(interval())
	var events []event.Event
	b.ReportAllocs()
	for b.Loop() {
		events, _ = Decode(events[:0], data)
	}
	b.ReportMetric(float64(len(data)), "bytes/message")
}

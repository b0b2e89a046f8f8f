package stored

import (
	"bytes"
	"errors"
	"io"
	"math"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

type place struct {
	Node string `cbor:"node"`
	Rank int    `json:"rank"`
}

type Named struct {
	Name string `cbor:"name"`
}

type state struct {
	Named
	At      time.Time                `cbor:"at"`
	Rank    *int                     `cbor:"rank"`
	Small   uint8                    `cbor:"small"`
	Values  []float64                `cbor:"values"`
	Recent  [2]float32               `cbor:"recent"`
	Digest  [2]byte                  `cbor:"digest"`
	Signal  event.Signal             `cbor:"signal"`
	Signals map[event.Signal]float64 `cbor:"signals"`
	Places  map[place]*state         `cbor:"places"`
	Index   map[int]string           `cbor:"index"`
	Raw     RawMessage               `cbor:"raw,omitzero"`
	Zero    []int                    `cbor:"zero,omitzero"`
	Empty   []int                    `cbor:"empty,omitempty"`
}

func marshal(t testing.TB, v any) []byte {
	data, err := Marshal(v)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func roundTrip(t *testing.T, in state) (out state) {
	t.Helper()
	if err := Unmarshal(marshal(t, in), &out); err != nil {
		t.Fatal(err)
	}
	return out
}

func TestValuesComeBackAsTheyWere(t *testing.T) {
	big := state{Values: make([]float64, 300_000), Index: map[int]string{}}
	for i := range 200_000 {
		big.Index[-i] = "x"
	}
	for name, want := range map[string]state{
		"zero":          {},
		"empty":         {Values: []float64{}, Index: map[int]string{}, Zero: []int{}, Rank: new(0)},
		"nanoseconds":   {At: time.Date(2999, 3, 2, 1, 2, 3, 123456789, time.UTC)},
		"invalid UTF-8": {Named: Named{"a\xff\xc0"}, Places: map[place]*state{{Node: "\xfe"}: nil}},
		"floats":        {Values: []float64{math.Inf(1), math.Inf(-1), 0.1, math.SmallestNonzeroFloat64}, Recent: [2]float32{0.1, math.MaxFloat32}},
		"signals":       {Signal: event.Loss, Signals: map[event.Signal]float64{event.FSFree: 1}},
		"nested":        {Places: map[place]*state{{"n01", 1}: {Digest: [2]byte{1, 2}, Raw: marshal(t, "later")}}},
		"big":           big,
	} {
		if got := roundTrip(t, want); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: changed", name)
		}
	}
	got := roundTrip(t, state{Values: []float64{math.NaN()}, Empty: []int{}, At: time.Unix(1, 0).In(time.FixedZone("", 3600))})
	if _, offset := got.At.Zone(); !math.IsNaN(got.Values[0]) || got.Empty != nil || offset != 3600 || got.At.Unix() != 1 {
		t.Errorf("got %+v", got)
	}
}

func TestSignalsAreStoredByName(t *testing.T) {
	if got, want := marshal(t, map[event.Signal]event.Signal{event.Loss: event.Loss}), marshal(t, Object{"loss": "loss"}); !bytes.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestWhatIsNotUnderstoodIsAnErrorWithItsPath(t *testing.T) {
	inner := func(v any) any { return Object{"places": Pairs{{Object{"node": "n01"}, v}}} }
	for want, tree := range map[string]any{
		"places.{n01 0}.silences: unknown field": inner(Object{"silences": 1}),
		"Name: unknown field":                    Object{"Name": "x"},
		"name: repeated field":                   Pairs{{"name", "a"}, {"name", "b"}},
		"index.1: repeated key":                  Object{"index": Pairs{{1, "a"}, {1, "b"}}},
		"index: a key:":                          Object{"index": Object{"1": "a"}},
		"values.1: cbor: cannot unmarshal":       Object{"values": []any{1.5, "2"}},
		"rank: cbor: cannot unmarshal":           Object{"rank": 1.5},
		"small: cbor: cannot unmarshal":          Object{"small": 256},
		"small: null":                            Object{"small": nil},
		"small: not a value":                     Object{"small": RawMessage{itemUndefined}},
		"recent: 3 elements":                     Object{"recent": []int{1, 2, 3}},
		"digest: 1 elements":                     Object{"digest": []byte{1}},
		"at: not a value":                        Object{"at": 17},
		"signal: cbor: cannot unmarshal text":    Object{"signal": "nonsense"},
		"a field's name is not text":             Pairs{{1, 1}},
		"cbor: cannot unmarshal array":           []int{1},
	} {
		if err := Unmarshal(marshal(t, tree), new(state)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestAStreamIsReadItemByItem(t *testing.T) {
	var file bytes.Buffer
	encoder := NewEncoder(&file)
	for rank := range 500 {
		if err := encoder.Encode(place{"n01", rank}); err != nil {
			t.Fatal(err)
		}
	}
	for cut, want := range map[int]error{0: io.EOF, 1: io.ErrUnexpectedEOF} {
		decoder := NewDecoder(iotest.OneByteReader(bytes.NewReader(file.Bytes()[:file.Len()-cut])))
		var got place
		for rank := range 500 - cut {
			if err := decoder.Decode(&got); err != nil || got.Rank != rank {
				t.Fatalf("item %d is %v: %v", rank, got, err)
			}
		}
		if err := decoder.Decode(&got); !errors.Is(err, want) {
			t.Errorf("with %d bytes cut, the end is %v", cut, err)
		}
	}
}

func FuzzUnmarshal(f *testing.F) {
	f.Add(marshal(f, state{Places: map[place]*state{{"n01", 1}: {Index: map[int]string{1: "a"}}}, Values: []float64{1}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		var got state
		if Unmarshal(data, &got) == nil {
			roundTrip(t, got)
		}
	})
}

func BenchmarkUnmarshal(b *testing.B) {
	data := marshal(b, make([]state, 1000))
	b.SetBytes(int64(len(data)))
	for b.Loop() {
		if err := Unmarshal(data, new([]state)); err != nil {
			b.Fatal(err)
		}
	}
}

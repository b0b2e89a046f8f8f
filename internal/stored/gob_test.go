package stored

import (
	"bytes"
	"encoding/gob"
	"errors"
	"io"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// plain has every shape that gob and JSON both write.
type plain struct {
	JobID  string                     `cbor:"job_id"`
	GPUs   map[string]map[string]int8 `cbor:"gpus"`
	Index  map[int]uint64             `cbor:"index"`
	Means  [3]int32                   `cbor:"means"`
	Digest [2]uint8                   `cbor:"digest"`
	Trail  []float64                  `cbor:"trail"`
	Step   *int64                     `cbor:"step"`
	Known  bool                       `cbor:"known"`
}

type gobbed struct {
	Plain   plain            `cbor:"plain"`
	Shares  map[place]string `cbor:"shares"`
	Power   float32          `cbor:"power"`
	Ledger  []byte           `cbor:"ledger"`
	At      time.Time        `cbor:"at"`
	Ended   *time.Time       `cbor:"ended"`
	Address netip.Addr       `cbor:"address"`
	Next    *gobbed          `cbor:"next"`
}

func gobOf(t interface{ Fatal(...any) }, values ...any) []byte {
	var stream bytes.Buffer
	encoder := gob.NewEncoder(&stream)
	for _, v := range values {
		if err := encoder.Encode(v); err != nil {
			t.Fatal(err)
		}
	}
	return stream.Bytes()
}

func drawGobbed(t *rapid.T) *gobbed {
	v := &gobbed{
		Plain: rapid.Make[plain]().Draw(t, "plain"), Shares: rapid.Make[map[place]string]().Draw(t, "shares"),
		Ledger: rapid.SliceOfN(rapid.Byte(), 1, 300).Draw(t, "ledger"), At: time.Unix(0, rapid.Int64().Draw(t, "at")).UTC(),
		Power: rapid.Float32().Draw(t, "power"),
	}
	if rapid.Bool().Draw(t, "more") {
		v.Ended, v.Address, v.Next = &v.At, netip.MustParseAddr("192.0.2.1"), drawGobbed(t)
	}
	return v
}

func TestGobIsReadAsEncodingGobReadsIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values := []any{drawGobbed(t), new(rapid.Int().Draw(t, "lone")), &[]string{"a", ""}, drawGobbed(t)}
		stream := gobOf(t, values...)
		reference, reader := gob.NewDecoder(bytes.NewReader(stream)), NewGobReader(bytes.NewReader(stream))
		for _, v := range values {
			want, got := reflect.New(reflect.TypeOf(v).Elem()).Interface(), reflect.New(reflect.TypeOf(v).Elem()).Interface()
			tree, err := reader.Next()
			// Through Marshal and Unmarshal, as the tree goes when it is kept in a RawMessage.
			data, marshalErr := Marshal(tree)
			if err := errors.Join(err, marshalErr, Unmarshal(data, got), reference.Decode(want)); err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("got %+v, want %+v: %v", got, want, err)
			}
		}
		if _, err := reader.Next(); !errors.Is(err, io.EOF) {
			t.Fatalf("the end is %v", err)
		}
	})
}

func TestDamagedGobIsAnError(t *testing.T) {
	whole := gobOf(t, gobbed{Ledger: []byte("ledger"), At: time.Unix(1, 0)})
	for size := 1; size < len(whole); size++ {
		if _, err := NewGobReader(bytes.NewReader(whole[:size])).Next(); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("%d of %d bytes gave %v", size, len(whole), err)
		}
	}
	deep := &gobbed{}
	for range maxDepth {
		deep = &gobbed{Next: deep}
	}
	huge := "\xf8" + strings.Repeat("\xff", 8)
	for _, c := range []struct{ stream, want string }{
		{string(gobOf(t, deep)), "nested too deeply"},
		{string(gobOf(t, 1i)), "type 7 is not defined"},
		{huge, "unexpected EOF"},
		{"\x0b\x0c\x00" + huge, "unexpected EOF"},
		{"\x80", "number is too long"},
		{"\x04\x04\x00\x02\x02", "longer than its value"},
	} {
		if _, err := NewGobReader(strings.NewReader(c.stream)).Next(); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("want %q, got %v", c.want, err)
		}
	}
}

func FuzzGobReader(f *testing.F) {
	f.Add(gobOf(f, gobbed{Shares: map[place]string{{"n01", 1}: "a"}, At: time.Unix(1, 0), Next: &gobbed{}}, 7))
	f.Fuzz(func(t *testing.T, stream []byte) {
		reader := NewGobReader(bytes.NewReader(stream))
		for range len(stream) + 1 {
			tree, err := reader.Next()
			if err != nil {
				return
			}
			_ = Convert(tree, new(gobbed)) // It may fail, but not panic.
		}
		t.Error("the stream gave more values than it has bytes")
	})
}

// Package stored is the codec for state that outlives a release, and the means to migrate older state.
//
// State is CBOR. A field is stored under the name in its cbor tag, or else in its json tag, and an
// unexported field is not stored. Package storedtest pins those names and their types.
//
// Nil and empty slices and maps stay distinct. The option omitzero leaves out a zero value and keeps
// that distinction; omitempty also leaves out an empty slice or map, which comes back as nil.
// A time keeps its nanoseconds and its offset, and must be in the years 0 to 9999.
package stored

import (
	"errors"
	"io"
	"math"

	"github.com/fxamacker/cbor/v2"
)

// maxDepth bounds the nesting of what is read.
const maxDepth = 64

// RawMessage is an encoded value, to be decoded once its type is known.
type RawMessage = cbor.RawMessage

// The options are constants, so neither call fails.
var (
	encMode, _ = cbor.EncOptions{
		Sort: cbor.SortBytewiseLexical, ShortestFloat: cbor.ShortestFloat16,
		Time: cbor.TimeRFC3339Nano, TextMarshaler: cbor.TextMarshalerTextString,
	}.EncMode()
	decMode, _ = cbor.DecOptions{
		MaxNestedLevels: maxDepth, MaxArrayElements: math.MaxInt32, MaxMapPairs: math.MaxInt32,
		IndefLength: cbor.IndefLengthForbidden, TagsMd: cbor.TagsForbidden, DupMapKey: cbor.DupMapKeyEnforcedAPF,
		UTF8: cbor.UTF8DecodeInvalid, TextUnmarshaler: cbor.TextUnmarshalerTextString,
	}.DecMode()
)

// Marshal encodes v. Equal values give equal bytes.
func Marshal(v any) ([]byte, error) { return encMode.Marshal(v) }

// Unmarshal decodes data into the pointer v. An unknown field, a repeated key or a value of the wrong
// type is an error that names its path. A field that data lacks keeps the value that it had.
func Unmarshal(data []byte, v any) error { return (&walker{data: data}).decode(v) }

// Encoder writes values one after another.
type Encoder = cbor.Encoder

// NewEncoder returns an encoder that writes as Marshal does.
func NewEncoder(w io.Writer) *Encoder { return encMode.NewEncoder(w) }

// Decoder reads what an Encoder wrote.
type Decoder struct {
	items *cbor.Decoder
	item  RawMessage
}

// NewDecoder returns a decoder, which may read ahead in r.
func NewDecoder(r io.Reader) *Decoder { return &Decoder{items: decMode.NewDecoder(fullReader{r})} }

// Decode reads the next value as Unmarshal does. After the last one it returns io.EOF.
func (d *Decoder) Decode(v any) error {
	if err := d.items.Decode(&d.item); err != nil {
		return err
	}
	return Unmarshal(d.item, v)
}

// fullReader avoids short reads, after each of which the library scans the unfinished value again.
type fullReader struct{ io.Reader }

func (r fullReader) Read(p []byte) (int, error) {
	n, err := io.ReadFull(r.Reader, p)
	if n > 0 && errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil
	}
	return n, err
}

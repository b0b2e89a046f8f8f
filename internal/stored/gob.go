package stored

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"
	"reflect"
	"time"
)

// The types that every gob stream knows by number.
const (
	gobBool = iota + 1
	gobInt
	gobUint
	gobFloat
	gobBytes
	gobString
)

// gobType is a type that a stream defines: a struct, a map, a slice or array, or (with no kind) one that encodes itself.
type gobType struct {
	kind      reflect.Kind
	name      string
	key, elem int64
	fields    []gobField
}

type gobField struct {
	name string
	id   int64
}

// GobReader reads a gob stream as trees, which encoding/gob cannot do without the Go types.
// Fields are named in snake case, and those that gob left out as zero are absent.
type GobReader struct {
	in      *bufio.Reader
	message bytes.Buffer
	types   map[int64]gobType
	// err is the first failure. What is read after it is meaningless.
	err error
}

// NewGobReader returns a reader, which may read ahead in r.
func NewGobReader(r io.Reader) *GobReader {
	return &GobReader{in: bufio.NewReader(r), types: map[int64]gobType{}}
}

// Next returns the next value. After the last one it returns io.EOF.
func (g *GobReader) Next() (any, error) {
	if _, err := g.in.Peek(1); err != nil && g.err == nil {
		return nil, err
	}
	for g.err == nil {
		// The buffer grows with the bytes that are there, whatever length the stream claims.
		_, err := io.CopyN(&g.message, g.in, int64(min(g.uintFrom(g.in), math.MaxInt64)))
		g.fail(err)
		id := g.int()
		var tree any
		if id < 0 {
			g.define(-id)
		} else {
			if g.types[id].kind != reflect.Struct {
				g.uint() // A lone value is sent as a struct's field 0.
			}
			tree = g.value(id, 0)
		}
		if g.message.Len() > 0 {
			g.fail(errors.New("a message is longer than its value"))
		}
		if id >= 0 && g.err == nil {
			return tree, nil
		}
	}
	return nil, fmt.Errorf("reading gob: %w", g.err)
}

func (g *GobReader) fail(err error) {
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if g.err == nil {
		g.err = err
	}
}

// uintFrom reads a number: one byte below 128, or else a negated length and that many bytes.
func (g *GobReader) uintFrom(r io.ByteReader) (n uint64) {
	first, err := r.ReadByte()
	g.fail(err)
	if first < 128 {
		return uint64(first)
	}
	if -first > 8 {
		g.fail(errors.New("a number is too long"))
	}
	for range -first {
		b, err := r.ReadByte()
		g.fail(err)
		n = n<<8 | uint64(b)
	}
	return n
}

func (g *GobReader) uint() uint64 { return g.uintFrom(&g.message) }

func (g *GobReader) int() int64 {
	n := g.uint()
	return int64(n>>1) ^ -int64(n&1)
}

// count reads a number of elements, each of which takes a byte at least.
func (g *GobReader) count() int {
	n := g.uint()
	if n > uint64(g.message.Len()) {
		g.fail(io.ErrUnexpectedEOF)
		return 0
	}
	return int(n)
}

func (g *GobReader) bytes() []byte { return g.message.Next(g.count()) }

// each calls read until it has done so as often as the stream says, or something has failed.
func (g *GobReader) each(read func()) {
	for n := g.count(); n > 0 && g.err == nil; n-- {
		read()
	}
}

// fields calls read with the number of each field that is present, of a struct that has n.
func (g *GobReader) fields(n int, read func(field int)) {
	for field := -1; ; {
		delta := g.uint()
		if delta >= uint64(n-field) {
			g.fail(errors.New("a field's number is out of range"))
		}
		if delta == 0 || g.err != nil {
			return
		}
		field += int(delta)
		read(field)
	}
}

// define reads the wireType that the documentation of encoding/gob describes.
func (g *GobReader) define(id int64) {
	kinds := [7]reflect.Kind{reflect.Array, reflect.Slice, reflect.Struct, reflect.Map}
	nameAndID := func() (f gobField) {
		g.fields(2, func(field int) {
			if field == 0 {
				f.name = string(g.bytes())
			} else {
				f.id = g.int()
			}
		})
		return f
	}
	g.fields(len(kinds), func(variant int) {
		t := gobType{kind: kinds[variant]}
		g.fields(3, func(field int) {
			switch {
			case field == 0:
				t.name = nameAndID().name
			case t.kind == reflect.Struct:
				g.each(func() {
					f := nameAndID()
					t.fields = append(t.fields, gobField{SnakeCase(f.name), f.id})
				})
			case t.kind == reflect.Map && field == 1:
				t.key = g.int()
			case t.kind == reflect.Array && field == 2:
				g.int() // Each value repeats the length.
			default:
				t.elem = g.int()
			}
		})
		g.types[id] = t
	})
}

func (g *GobReader) value(id int64, depth int) any {
	switch id {
	case gobBool:
		return g.uint() != 0
	case gobInt:
		return g.int()
	case gobUint:
		return g.uint()
	case gobFloat:
		return math.Float64frombits(bits.ReverseBytes64(g.uint()))
	case gobBytes:
		return append([]byte{}, g.bytes()...)
	case gobString:
		return string(g.bytes())
	}
	t, defined := g.types[id]
	switch {
	case !defined:
		g.fail(fmt.Errorf("type %d is not defined", id))
		return nil
	case depth >= maxDepth:
		g.fail(errors.New("a value is nested too deeply"))
		return nil
	case t.kind == reflect.Struct:
		o := Object{}
		g.fields(len(t.fields), func(i int) { o[t.fields[i].name] = g.value(t.fields[i].id, depth+1) })
		return o
	case t.kind == reflect.Map && t.key == gobString:
		o := Object{}
		g.each(func() {
			key := string(g.bytes())
			o[key] = g.value(t.elem, depth+1)
		})
		return o
	case t.kind == reflect.Map:
		pairs := Pairs{}
		g.each(func() { pairs = append(pairs, [2]any{g.value(t.key, depth+1), g.value(t.elem, depth+1)}) })
		return pairs
	case t.kind != reflect.Invalid:
		list := []any{}
		g.each(func() { list = append(list, g.value(t.elem, depth+1)) })
		return list
	case t.name == "Time":
		var when time.Time
		g.fail(when.GobDecode(g.bytes()))
		return when
	}
	return g.value(gobBytes, depth)
}

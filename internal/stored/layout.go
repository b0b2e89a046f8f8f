package stored

import (
	"cmp"
	"encoding"
	"reflect"
	"strings"
	"sync"

	"github.com/fxamacker/cbor/v2"
)

// Field is a stored field of a struct.
type Field struct {
	// Name is what it is stored under. Without a tag that is its Go name, which storedtest refuses.
	Name   string
	Tagged bool
	Index  []int
	Type   reflect.Type
}

// Fields lists the stored fields of a struct. Those of an embedded struct with no tag count as its own.
func Fields(t reflect.Type) (fields []Field) {
	for f := range t.Fields() {
		tag := cmp.Or(f.Tag.Get("cbor"), f.Tag.Get("json"))
		name, _, _ := strings.Cut(tag, ",")
		embedded := f.Anonymous && f.Type.Kind() == reflect.Struct
		switch {
		case tag == "-":
		case embedded && name == "":
			for _, inner := range Fields(f.Type) {
				inner.Index = append([]int{f.Index[0]}, inner.Index...)
				fields = append(fields, inner)
			}
		case embedded || f.IsExported():
			fields = append(fields, Field{cmp.Or(name, f.Name), name != "", f.Index, f.Type})
		}
	}
	return fields
}

// layout is what decoding needs to know of a type.
type layout struct {
	// custom is set when the type decodes itself.
	custom bool
	// zero is the zero value of a text type, whose UnmarshalText need not accept it.
	zero    []byte
	fields  []Field
	numbers map[string]int
}

var layouts sync.Map

func layoutOf(t reflect.Type) *layout {
	if known, ok := layouts.Load(t); ok {
		return known.(*layout)
	}
	l := &layout{numbers: map[string]int{}}
	switch reflect.New(t).Interface().(type) {
	case cbor.Unmarshaler, encoding.BinaryUnmarshaler:
		l.custom = true
	case encoding.TextUnmarshaler:
		l.custom = true
		l.zero, _ = Marshal(reflect.New(t).Interface()) // A zero value with no text is never stored.
	}
	if t.Kind() == reflect.Struct {
		l.fields = Fields(t)
	}
	for i, f := range l.fields {
		l.numbers[f.Name] = i
	}
	layouts.Store(t, l)
	return l
}

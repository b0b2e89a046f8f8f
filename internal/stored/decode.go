package stored

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"
)

// The top three bits of a CBOR item's first byte, and the whole of two items.
const (
	majorBytes = 2
	majorText  = 3
	majorArray = 4
	majorMap   = 5

	itemNull      = 0xf6
	itemUndefined = 0xf7
)

// walker decodes structs, maps and lists itself, and leaves single values to the library. The library
// alone would name no path, take null for any zero value, and cut or pad an array of another length.
type walker struct {
	data []byte
	// old also accepts keys as JSON wrote them: fields under Go names, and numbers in quotes.
	old bool
}

func (w *walker) decode(target any) error {
	v := reflect.ValueOf(target)
	if v.Kind() != reflect.Pointer || v.IsNil() {
		return fmt.Errorf("cannot decode into %T", target)
	}
	// After this check, every length in the data can be trusted.
	if err := decMode.Wellformed(w.data); err != nil {
		return err
	}
	return w.value(v.Elem())
}

// head reads the length that opens a string, an array or a map.
func (w *walker) head() (n int) {
	n, w.data = int(w.data[0]&31), w.data[1:]
	if n < 24 {
		return n
	}
	size := 1 << (n - 24)
	n = 0
	for _, b := range w.data[:size] {
		n = n<<8 | int(b)
	}
	w.data = w.data[size:]
	return n
}

func (w *walker) value(v reflect.Value) (err error) {
	first, kind, l := w.data[0], v.Kind(), layoutOf(v.Type())
	major, isTime := first>>5, v.Type() == reflect.TypeFor[time.Time]()
	switch {
	case first == itemNull && v.Type() != reflect.TypeFor[RawMessage]():
		if !isTime && kind != reflect.Pointer && kind != reflect.Slice && kind != reflect.Map && kind != reflect.Interface {
			return fmt.Errorf("null is not a value of %s", v.Type())
		}
		v.SetZero()
		w.data = w.data[1:]
		return nil
	case first == itemUndefined, isTime && major != majorText:
		return fmt.Errorf("not a value of %s", v.Type())
	case len(l.zero) > 0 && bytes.HasPrefix(w.data, l.zero):
		v.SetZero()
		w.data = w.data[len(l.zero):]
		return nil
	case l.custom:
	case kind == reflect.Pointer:
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		return w.value(v.Elem())
	case kind == reflect.Struct && major == majorMap:
		return w.fields(v, l)
	case kind == reflect.Map && major == majorMap:
		return w.entries(v)
	case kind == reflect.Array && (major == majorArray || major == majorBytes):
		if n := (&walker{data: w.data}).head(); n != v.Len() {
			return fmt.Errorf("%d elements, where %d belong", n, v.Len())
		}
		fallthrough
	case kind == reflect.Slice:
		if major == majorArray {
			return w.elements(v)
		}
	}
	w.data, err = decMode.UnmarshalFirst(w.data, v.Addr().Interface())
	return err
}

func (w *walker) fields(v reflect.Value, l *layout) error {
	seen := make([]bool, len(l.fields))
	for range w.head() {
		if w.data[0]>>5 != majorText {
			return errors.New("a field's name is not text")
		}
		size := w.head()
		name := w.data[:size]
		w.data = w.data[size:]
		i, known := l.numbers[string(name)]
		if !known && w.old {
			i, known = l.numbers[SnakeCase(string(name))]
		}
		if !known {
			return at(string(name), errors.New("unknown field"))
		}
		if seen[i] {
			return at(string(name), errors.New("repeated field"))
		}
		seen[i] = true
		if err := w.value(v.FieldByIndex(l.fields[i].Index)); err != nil {
			return at(string(name), err)
		}
	}
	return nil
}

func (w *walker) entries(v reflect.Value) error {
	n := w.head()
	v.Set(reflect.MakeMapWithSize(v.Type(), n))
	for range n {
		key, element := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		if err := w.key(key); err != nil {
			return fmt.Errorf("a key: %w", err)
		}
		if v.MapIndex(key).IsValid() {
			return at(key, errors.New("repeated key"))
		}
		if err := w.value(element); err != nil {
			return at(key, err)
		}
		v.SetMapIndex(key, element)
	}
	return nil
}

func (w *walker) key(key reflect.Value) error {
	if quoted := w.old && w.data[0]>>5 == majorText && (key.CanInt() || key.CanUint()); !quoted || layoutOf(key.Type()).custom {
		return w.value(key)
	}
	size := w.head()
	digits := w.data[:size]
	w.data = w.data[size:]
	return json.Unmarshal(digits, key.Addr().Interface())
}

func (w *walker) elements(v reflect.Value) error {
	n := w.head()
	if v.Kind() == reflect.Slice {
		v.Set(reflect.MakeSlice(v.Type(), n, n))
	}
	for i := range n {
		if err := w.value(v.Index(i)); err != nil {
			return at(i, err)
		}
	}
	return nil
}

// pathError is an error and its place in a value, such as "gpus.3.clock".
type pathError struct {
	path  string
	cause error
}

func (e pathError) Error() string { return strings.TrimSuffix(e.path, ".") + ": " + e.cause.Error() }

// at puts one more step in front of an error's path.
func at(step any, err error) error {
	e := pathError{cause: err}
	errors.As(err, &e)
	return pathError{fmt.Sprint(step) + "." + e.path, e.cause}
}

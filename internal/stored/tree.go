package stored

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Object is a struct, or a map with string keys, in a tree. A tree is older state read without its Go
// types. Its other values are []any, Pairs, int64, uint64, float64, string, bool, []byte, time.Time and nil.
type Object = map[string]any

// Pairs is a map whose keys are not strings, as its keys and values.
type Pairs [][2]any

// MarshalCBOR writes the pairs as a map.
func (p Pairs) MarshalCBOR() ([]byte, error) {
	const mapOf32BitLength = majorMap<<5 | 26
	data := binary.BigEndian.AppendUint32([]byte{mapOf32BitLength}, uint32(len(p)))
	for _, pair := range p {
		both, err := Marshal(pair)
		if err != nil {
			return nil, err
		}
		data = append(data, both[1:]...) // without the array's head
	}
	return data, nil
}

// ReadJSON returns a document as a tree, with exact integers. Its keys and times stay as written,
// because only the type given to Convert can tell a field from a map's key.
func ReadJSON(data []byte) (tree any, err error) {
	if !json.Valid(data) {
		return nil, json.Unmarshal(data, &tree)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	err = decoder.Decode(&tree)
	return withNumbers(tree), err
}

func withNumbers(tree any) any {
	switch v := tree.(type) {
	case Object:
		for key := range v {
			v[key] = withNumbers(v[key])
		}
	case []any:
		for i := range v {
			v[i] = withNumbers(v[i])
		}
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return n
		}
		if n, err := strconv.ParseUint(string(v), 10, 64); err == nil {
			return n
		}
		if n, err := v.Float64(); err == nil {
			return n
		}
	}
	return tree
}

// Convert decodes a tree into the pointer v, as strictly as Unmarshal. A field may be under its Go name.
func Convert(tree, v any) error {
	data, err := Marshal(tree)
	if err != nil {
		return err
	}
	return (&walker{data: data, old: true}).decode(v)
}

var (
	mixedCaseWords = strings.NewReplacer("NaN", "Nan", "NVLink", "Nvlink")
	// A word starts after a small letter, or at an acronym's end unless only a plural's s follows.
	afterWord    = regexp.MustCompile(`([a-z\d])([A-Z])`)
	afterAcronym = regexp.MustCompile(`([A-Z])([A-Z](?:[a-rt-z]|s[a-z]))`)
)

// SnakeCase turns a Go name such as JobID or CountedGPUs into job_id or counted_gpus.
func SnakeCase(name string) string {
	if name == strings.ToLower(name) {
		return name
	}
	name = afterWord.ReplaceAllString(mixedCaseWords.Replace(name), "${1}_$2")
	return strings.ToLower(afterAcronym.ReplaceAllString(name, "${1}_$2"))
}

// steps splits a path such as "gpus.*.clock". A step is a field in snake case, or * for every element.
func steps(path string) []string {
	return strings.FieldsFunc(path, func(r rune) bool { return r == '.' })
}

// keyOf returns the key under which an object has a field.
func keyOf(o Object, field string) string {
	if _, ok := o[field]; !ok {
		for key := range o {
			if SnakeCase(key) == field {
				return key
			}
		}
	}
	return field
}

// Find returns the values at a path. The path "." is the tree itself.
func Find(tree any, path string) []any {
	found := []any{tree}
	for _, step := range steps(path) {
		var next []any
		for _, value := range found {
			next = append(next, children(value, step)...)
		}
		found = slices.DeleteFunc(next, func(value any) bool { return value == nil })
	}
	return found
}

func children(tree any, step string) (all []any) {
	o, _ := tree.(Object)
	if step != "*" {
		return []any{o[keyOf(o, step)]}
	}
	for _, value := range o {
		all = append(all, value)
	}
	pairs, _ := tree.(Pairs)
	for _, pair := range pairs {
		all = append(all, pair[1])
	}
	list, _ := tree.([]any)
	return append(all, list...)
}

// Take removes and returns the value at a path with no *, or nil. Objects that it leaves empty go too.
func Take(tree any, path string) any {
	o, _ := tree.(Object)
	field, rest, deeper := strings.Cut(path, ".")
	key := keyOf(o, field)
	value := o[key]
	if !deeper {
		delete(o, key)
		return value
	}
	taken := Take(value, rest)
	if inner, ok := value.(Object); ok && len(inner) == 0 {
		delete(o, key)
	}
	return taken
}

// Move moves the value at each first path to the second, or drops it if the second is empty.
// A * may stand in the steps that the two share. An object moved onto another is merged with it.
// An absent value is no error, because a zero value is not stored.
func Move(tree any, moves ...[2]string) error {
	for _, move := range moves {
		from, to, drop := steps(move[0]), steps(move[1]), move[1] == ""
		shared := 0
		for shared < len(from)-1 && (drop || shared < len(to) && from[shared] == to[shared]) {
			shared++
		}
		if slices.Contains(from[shared:], "*") || !drop && slices.Contains(to[shared:], "*") {
			return fmt.Errorf("moving %s to %s: the paths differ before a *", move[0], move[1])
		}
		for _, parent := range Find(tree, strings.Join(from[:shared], ".")) {
			value := Take(parent, strings.Join(from[shared:], "."))
			if value == nil || drop {
				continue
			}
			for _, step := range slices.Backward(to[shared:]) {
				value = Object{step: value}
			}
			if err := merge(parent, value); err != nil {
				return fmt.Errorf("moving %s to %s: %w", move[0], move[1], err)
			}
		}
	}
	return nil
}

func merge(into, from any) error {
	target, _ := into.(Object)
	source, _ := from.(Object)
	if target == nil || source == nil {
		return errors.New("a value is already there")
	}
	for field, value := range source {
		key := keyOf(target, field)
		if target[key] == nil {
			target[key] = value
		} else if err := merge(target[key], value); err != nil {
			return at(key, err)
		}
	}
	return nil
}

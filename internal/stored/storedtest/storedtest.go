// Package storedtest pins the names and types of stored state in a golden file.
package storedtest

import (
	"encoding"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stored"
)

var update = flag.Bool("update-schema", false, "write compatible changes to the golden files of stored schemas")

// Schema lists every stored path of the roots and its type, one a line, with no Go name in it.
// A struct is spelt out where it is first met, and elsewhere is "like" that path.
func Schema(roots map[string]any) (string, error) {
	l := lister{first: map[string]string{}}
	for _, name := range slices.Sorted(maps.Keys(roots)) {
		l.list(name, "", reflect.TypeOf(roots[name]), nil)
	}
	return strings.Join(l.lines, "\n") + "\n", errors.Join(l.errs...)
}

type lister struct {
	lines []string
	// first has the path at which each shape of struct is spelt out. It is nil when all are.
	first map[string]string
	errs  []error
}

func (l *lister) add(path, description string) { l.lines = append(l.lines, path+" "+description) }

// list adds the lines of a type. A recursive type refers back to one of the structs that it is within.
func (l *lister) list(path, optional string, t reflect.Type, within []reflect.Type) {
	if name := leaf(t); name != "" {
		l.add(path, optional+name)
		return
	}
	switch t.Kind() {
	case reflect.Pointer:
		l.list(path, "optional ", t.Elem(), within)
	case reflect.Slice:
		l.list(path+"[]", "", t.Elem(), within)
	case reflect.Array:
		l.list(fmt.Sprintf("%s[%d]", path, t.Len()), "", t.Elem(), within)
	case reflect.Map:
		key := leaf(t.Key())
		if key == "" {
			key = "*"
			l.list(path+"{key}", "", t.Key(), within)
		}
		l.list(path+"{"+key+"}", "", t.Elem(), within)
	case reflect.Struct:
		l.listStruct(path, optional, t, within)
	default:
		l.errs = append(l.errs, fmt.Errorf("%s: %s cannot be stored", path, t))
	}
}

func (l *lister) listStruct(path, optional string, t reflect.Type, within []reflect.Type) {
	if i := slices.Index(within, t); i >= 0 {
		l.add(path, optional+"recursive "+strings.Repeat("^", len(within)-i))
		return
	}
	if l.first != nil {
		// Structs are told apart by what they store, so that splitting or joining Go types changes nothing.
		var whole lister
		whole.listStruct("", "", t, within)
		shape := strings.Join(whole.lines, "\n")
		if first, ok := l.first[shape]; ok {
			l.add(path, optional+"like "+first)
			return
		}
		l.first[shape] = path
	}
	l.add(path, optional+"struct")
	fields := stored.Fields(t)
	slices.SortFunc(fields, func(a, b stored.Field) int { return strings.Compare(a.Name, b.Name) })
	for i, f := range fields {
		if !f.Tagged {
			l.errs = append(l.errs, fmt.Errorf("%s: field %s of %s has no cbor or json tag", path, f.Name, t))
		}
		if i > 0 && fields[i-1].Name == f.Name {
			l.errs = append(l.errs, fmt.Errorf("%s: %s has two fields named %s", path, t, f.Name))
		}
		l.list(path+"."+f.Name, "", f.Type, append(within, t))
	}
}

// leaf names the stored form of a type that has no parts.
func leaf(t reflect.Type) string {
	switch reflect.New(t).Interface().(type) {
	case *time.Time:
		return "time"
	case *time.Duration:
		return "duration"
	case cbor.Marshaler:
		return "raw"
	case *event.Facts:
		return "facts"
	case encoding.BinaryMarshaler, *[]byte:
		return "bytes"
	case encoding.TextMarshaler:
		return "text"
	}
	if kind := t.Kind(); kind == reflect.String || kind <= reflect.Float64 {
		return kind.String()
	}
	return ""
}

// Pin fails unless the roots have the schema in a golden file, whose name holds the format's version.
// With -update-schema it writes the file, unless that would remove or change what is already there.
func Pin(t testing.TB, golden string, roots map[string]any) {
	t.Helper()
	if err := pin(golden, roots, *update); err != nil {
		t.Error(err)
	}
}

func pin(golden string, roots map[string]any, update bool) error {
	schema, err := Schema(roots)
	if err != nil {
		return err
	}
	pinned, err := os.ReadFile(golden)
	if err != nil && !errors.Is(err, fs.ErrNotExist) || string(pinned) == schema {
		return err
	}
	was, is := spellOut(string(pinned)), spellOut(schema)
	if lost := missing(was, is); lost != "" {
		return fmt.Errorf("%s: what is already stored would no longer open, because these are removed or retyped:\n%s\n"+
			"Put the old tags and types back, or raise the format's version, migrate from this one, and pin a file named for the new version", golden, lost)
	}
	if !update {
		return fmt.Errorf("%s lacks these, which is a compatible change:\n%s\nRun make schemas, or this test with -update-schema", golden, missing(is, was))
	}
	return errors.Join(os.MkdirAll(filepath.Dir(golden), 0o755), os.WriteFile(golden, []byte(schema), 0o644))
}

// spellOut returns a schema's lines with each "like" replaced, since a new field can change which path is first.
func spellOut(schema string) (lines []string) {
	for line := range strings.Lines(schema) {
		before, first, like := strings.Cut(strings.TrimSpace(line), " like ")
		if !like {
			lines = append(lines, before)
			continue
		}
		path, _, _ := strings.Cut(before, " ")
		for _, earlier := range lines {
			if rest, ok := strings.CutPrefix(earlier, first+"."); ok {
				lines = append(lines, path+"."+rest)
			}
		}
		lines = append(lines, before+" struct")
	}
	return lines
}

// missing lists the first lines of these that those lack.
func missing(these, those []string) string {
	lost := slices.DeleteFunc(slices.Clone(these), func(line string) bool { return slices.Contains(those, line) })
	const most = 20
	if len(lost) > most {
		lost = append(lost[:most], fmt.Sprintf("and %d more", len(lost)-most))
	}
	return strings.Join(lost, "\n")
}

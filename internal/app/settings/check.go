package settings

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

const maxFaults = 20

// checker compares a document with the structs that it is to fill, so that each fault has a line and a key.
type checker struct {
	file ingest.File
	// lines has the line of each key that the file sets, by its dotted path.
	lines map[string]int
	// seen keeps aliases from being followed more than once.
	seen   map[visit]bool
	faults []error
	// kinds are those that a setting may name.
	kinds kind.Names
}

type visit struct {
	node *yaml.Node
	into reflect.Type
}

func (c *checker) fault(line int, path, format string, args ...any) {
	if path != "" {
		path += ": "
	}
	if len(c.faults) < maxFaults {
		c.faults = append(c.faults, c.file.Errorf(line, "%s%s", path, fmt.Sprintf(format, args...)))
	}
}

func (c *checker) check(node *yaml.Node, into reflect.Type, path string) {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	for into.Kind() == reflect.Pointer {
		into = into.Elem()
	}
	if isNull(node) || c.seen[visit{node, into}] || len(c.faults) == maxFaults {
		return
	}
	c.seen[visit{node, into}] = true
	switch {
	case node.Kind == yaml.MappingNode && (into.Kind() == reflect.Map || len(keysOf(into)) > 0):
		c.checkMapping(node, into, path)
	case node.Kind == yaml.SequenceNode && into.Kind() == reflect.Slice:
		for i, item := range node.Content {
			c.lines[itemPath(path, i)] = item.Line
			c.check(item, into.Elem(), itemPath(path, i))
		}
	default:
		c.checkValue(node, into, path)
	}
}

func (c *checker) checkMapping(node *yaml.Node, into reflect.Type, path string) {
	known, set := keysOf(into), map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := pair[0], pair[1]
		if key.ShortTag() == "!!merge" {
			c.checkMerge(value, into, path)
			continue
		}
		at := keyPath(path, key.Value)
		if line, twice := set[key.Value]; twice {
			c.fault(key.Line, at, "already set on line %d", line)
		}
		set[key.Value], c.lines[at] = key.Line, key.Line
		if comment := key.LineComment + value.LineComment; isNull(value) && key.Value == "slack" && looksLikeChannel(comment) {
			c.fault(key.Line, at, "# starts a comment: write %q in quotes", strings.Fields(comment)[0])
		}
		if isNull(value) && needsValue(at) {
			c.fault(key.Line, at, "it has no value")
		}
		if into.Kind() == reflect.Map {
			c.check(value, into.Elem(), at)
		} else if field, ok := known[key.Value]; ok {
			pair[1] = spellOut(value, field)
			c.check(pair[1], field, at)
		} else if len(c.faults) < maxFaults {
			c.fault(key.Line, path, "unknown key %.80q: the nearest known key is %q", key.Value, words.Nearest(key.Value, slices.Sorted(maps.Keys(known))))
		}
	}
}

func (c *checker) checkMerge(value *yaml.Node, into reflect.Type, path string) {
	merged := []*yaml.Node{value}
	if value.Kind == yaml.SequenceNode {
		merged = value.Content
	}
	for _, node := range merged {
		c.check(node, into, path)
	}
}

func (c *checker) checkValue(node *yaml.Node, into reflect.Type, path string) {
	value := reflect.New(into)
	err := node.Decode(value.Interface())
	_, mistyped := err.(*yaml.TypeError) //nolint:errorlint // The library never wraps it.
	switch duration, _ := value.Elem().Interface().(time.Duration); {
	case mistyped && node.Kind == yaml.ScalarNode:
		c.fault(node.Line, path, "expected %s, not %.80q", describe(into), node.Value)
	case mistyped:
		c.fault(node.Line, path, "expected %s", describe(into))
	case err != nil:
		c.fault(node.Line, path, "%v", err)
	case duration < 0:
		c.fault(node.Line, path, "a time cannot be negative")
	}
}

// validate calls every Validate method in the settings, innermost first.
func (c *checker) validate(v reflect.Value, path string) {
	before := len(c.faults)
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			c.validate(v.Elem(), path)
		}
		return
	case reflect.Struct:
		for field, value := range v.Fields() {
			if key, ok := keyOf(field); ok {
				c.validate(value, keyPath(path, key))
			}
		}
	case reflect.Slice:
		for i := range v.Len() {
			c.validate(v.Index(i), itemPath(path, i))
		}
	case reflect.Map:
		keys := v.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
		for _, key := range keys {
			c.validate(key, keyPath(path, fmt.Sprint(key)))
			c.validate(v.MapIndex(key), keyPath(path, fmt.Sprint(key)))
		}
	case reflect.String:
		if name, ok := v.Interface().(event.Kind); ok && c.kinds.Check(name) != nil {
			c.invalid(path, c.kinds.Check(name).Error())
		}
	}
	addressable := reflect.New(v.Type())
	addressable.Elem().Set(v)
	// A struct whose part is wrong would usually report the same fault again.
	if validator, ok := addressable.Interface().(interface{ Validate() error }); ok && len(c.faults) == before {
		if err := validator.Validate(); err != nil {
			c.invalid(path, err.Error())
		}
	}
}

// invalid points at the key that the message starts with, or else at the section.
func (c *checker) invalid(path, message string) {
	word, _, _ := strings.Cut(message, " ")
	word = strings.Trim(word, `":`)
	if line, ok := c.lines[word]; ok && strings.HasPrefix(word, path) {
		c.fault(line, "", "%s", message)
	} else if line, ok := c.lines[keyPath(path, word)]; ok {
		c.fault(line, path, "%s", message)
	} else {
		c.fault(c.lines[path], path, "%s", message)
	}
}

// keyOf returns a field's key, which is empty for an inlined field.
func keyOf(field reflect.StructField) (string, bool) {
	key, options, _ := strings.Cut(field.Tag.Get("yaml"), ",")
	if key == "" && !strings.Contains(options, "inline") {
		key = strings.ToLower(field.Name)
	}
	return key, field.IsExported() && key != "-"
}

// keysOf lists a struct's keys, with their types.
func keysOf(t reflect.Type) map[string]reflect.Type {
	if t.Kind() != reflect.Struct {
		return nil
	}
	keys := map[string]reflect.Type{}
	for field := range t.Fields() {
		if key, ok := keyOf(field); ok && key == "" {
			maps.Copy(keys, keysOf(field.Type))
		} else if ok {
			keys[key] = field.Type
		}
	}
	return keys
}

func describe(t reflect.Type) string {
	switch zero := reflect.Zero(t); {
	case t == reflect.TypeFor[time.Duration]():
		return "a time with its unit, such as 30s, 5m or 2h"
	case zero.CanInt() || zero.CanUint():
		return "a whole number"
	case zero.CanFloat():
		return "a number"
	case t.Kind() == reflect.Bool:
		return "true or false"
	case t.Kind() == reflect.String:
		return "one value"
	case t.Kind() == reflect.Slice:
		return "a list, such as [a, b]"
	case canBeOff(t):
		return "off, or keys with values"
	}
	return "keys with values"
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }

// looksLikeChannel tells "slack: #alerts", which YAML reads as nothing, from a real comment.
func looksLikeChannel(comment string) bool {
	return len(comment) > 1 && comment[1] != '#' && len(strings.Fields(comment)[0]) > 1
}

func keyPath(path, key string) string {
	if path == "" || key == "" {
		return path + key
	}
	return path + "." + key
}

func itemPath(path string, i int) string { return fmt.Sprintf("%s[%d]", path, i) }

package slurm

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"reflect"
	"strings"
	"sync"

	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
)

// A busy cluster's list is half a gigabyte at each poll, of which jsonJob wants an eighth, and little of that changes.
// So a job is first skimmed for those fields, and decoded only if they are new.

// jobFields are the keys of jsonJob, in lower case.
var jobFields = sync.OnceValue(func() map[string]bool {
	keys := map[string]bool{}
	for _, part := range []reflect.Type{reflect.TypeFor[jsonJob](), reflect.TypeFor[queuedJob](), reflect.TypeFor[accountedJob]()} {
		for field := range part.Fields() {
			keys[cmp.Or(field.Tag.Get("json"), strings.ToLower(field.Name))] = true
		}
	}
	return keys
})

// wanted also passes any key that the decoder would have to fold or unescape.
func wanted(key []byte, fields map[string]bool) bool {
	for _, c := range key {
		if c < '_' && (c < '0' || c > '9') || c > 'z' {
			return true
		}
	}
	return fields[string(key)]
}

var marks = [256]bool{'"': true, '{': true, '}': true, '[': true, ']': true, ',': true}

// skim finds the length of the JSON value that opens data, or zero if data ends first. If that is an object, it appends
// one with only the wanted fields to dst, and otherwise the value itself. It does not check the syntax.
func skim(dst, data []byte) (kept []byte, length int) {
	fields, isObject := jobFields(), data[0] == '{'
	// field is where the wanted field that is being read began.
	depth, field, atKey := 0, 0, isObject
	kept = append(dst, '{')
	for i := 0; i < len(data); i++ {
		for i < len(data)-1 && !marks[data[i]] {
			i++
		}
		switch c := data[i]; {
		case c == '"':
			start := i
			if i = stringEnd(data, i); i < 0 {
				return dst, 0
			}
			if atKey && wanted(data[start+1:i], fields) {
				field = start
			}
			atKey = false
		case c == '{' || c == '[':
			depth++
		case !marks[c]:
		case depth == 0:
			return append(dst, data[:max(i, 1)]...), max(i, 1)
		case depth == 1:
			if field > 0 {
				kept, field = append(append(kept, data[field:i]...), ','), 0
			}
			if atKey = isObject; c == ',' {
				continue
			} else if !isObject {
				return append(dst, data[:i+1]...), i + 1
			}
			return append(bytes.TrimSuffix(kept, []byte(",")), '}'), i + 1
		case c != ',':
			depth--
		}
	}
	return dst, 0
}

// stringEnd finds the quote that closes the one at start, or gives -1.
func stringEnd(data []byte, start int) int {
	for i := start + 1; i < len(data); i++ {
		switch data[i] {
		case '"':
			return i
		case '\\':
			i++
		}
	}
	return -1
}

// decodedJobs holds a list's jobs by a hash of their wanted fields. It is not changed once it is whole.
type decodedJobs map[uint64]*scheduler.Job

var jobSeed = maphash.MakeSeed()

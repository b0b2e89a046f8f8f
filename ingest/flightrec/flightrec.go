// Package flightrec reads the dumps of PyTorch's flight recorder, which list one rank's last collectives, as a pickle or as JSON.
package flightrec

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/big"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	pickle "github.com/kisielk/og-rek"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	// MaxBytes bounds a dump. The default 2,000 collectives take one or two megabytes.
	MaxBytes = 32 << 20
	// maxObjects bounds the dictionaries and memo entries that a dump may ask for, each with one byte.
	maxObjects = 2 << 20
)

var (
	opening = regexp.MustCompile(`\A\s*\{\s*"(version|entries|pg_config|pg_status|comm_lib_version|nccl_version|nccl_comm_state)"\s*:`)
	// rankInName is the number that PyTorch puts at the end of a dump's name.
	rankInName = regexp.MustCompile(`^(.*?)[-_.]?(\d{1,6})(\.[A-Za-z]\w*)*$`)
)

// Format reads a saved dump. Those of one prefix are one job's.
func Format() ingest.Format {
	return ingest.Format{Name: "flight recorder dump", Recognise: recognise, Read: func(r io.Reader, file ingest.File, sink ingest.Sink) error {
		events, err := Read(r, file.Name)
		if err != nil {
			return file.Errorf(0, "%w", err)
		}
		name := rankInName.FindStringSubmatch(filepath.Base(file.Name))
		if strings.HasPrefix(name[0], file.Job) {
			file.Job = cmp.Or(name[1], "trace") // The job was named after the file, rank and all.
		}
		for _, e := range events {
			e.Job, e.Source = file.Job, event.SourceFlightRecorder
			sink.Emit(e)
		}
		return nil
	}}
}

func recognise(head []byte) bool {
	has := func(key string) bool { return bytes.Contains(head, []byte(key)) }
	return (isPickle(head) || opening.Match(head)) && (has("pg_config") || has("seq_id") && has("input_sizes"))
}

func isPickle(content []byte) bool { return bytes.HasPrefix(content, []byte{0x80}) }

// Read returns where the dump's rank stands in each of its process groups. The rank is in the dump's path, and nowhere in its content.
func Read(r io.Reader, path string) ([]event.Event, error) {
	name := rankInName.FindStringSubmatch(filepath.Base(path))
	if name == nil {
		return nil, errors.New("a dump's name must end in its rank, as nccl_trace_rank_3 does")
	}
	rank, _ := strconv.Atoi(name[2])
	content, err := io.ReadAll(io.LimitReader(r, MaxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(content) > MaxBytes || bytes.Count(content, []byte("}"))+bytes.Count(content, []byte{0x94}) > maxObjects {
		return nil, fmt.Errorf("the dump is over the limit of %d MiB or %d objects: lower TORCH_FR_BUFFER_SIZE", MaxBytes>>20, maxObjects)
	}
	dump, err := decode(content)
	if err != nil {
		return nil, fmt.Errorf("the dump is damaged or cut short: %.200s", err.Error())
	}
	return positions(value{dump}, rank)
}

// decode builds only plain data. The library neither imports nor calls what a pickle names.
func decode(content []byte) (dump any, err error) {
	if !isPickle(content) {
		err = json.Unmarshal(content, &dump)
		return dump, err
	}
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("%v", failure)
		}
	}()
	return pickle.NewDecoder(bytes.NewReader(content)).Decode()
}

// value is a part of a dump in either encoding. What is missing, or of another type, reads as empty.
type value struct{ any }

func (v value) get(key string) value {
	switch dict := v.any.(type) {
	case map[string]any:
		return value{dict[key]}
	case map[any]any:
		return value{dict[key]}
	}
	return value{}
}

func (v value) list() []any {
	if tuple, ok := v.any.(pickle.Tuple); ok {
		return tuple
	}
	list, _ := v.any.([]any)
	return list
}

func (v value) text() string {
	text, _ := v.any.(string)
	return text
}

func (v value) number() int64 {
	if n, ok := v.any.(float64); ok && n >= 0 && n < 1<<62 {
		return int64(n)
	}
	if n, ok := v.any.(*big.Int); ok && n.IsInt64() {
		return max(n.Int64(), 0)
	}
	n, ok := v.any.(int64)
	if !ok {
		n, _ = strconv.ParseInt(v.text(), 10, 62) // The JSON has some numbers as text.
	}
	return max(n, 0)
}

func (v value) is() bool { return v.any == true }

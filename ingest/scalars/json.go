package scalars

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var (
	// preamble is what pasting leaves above a document: comments, a shell's prompt or a Markdown fence.
	preamble    = regexp.MustCompile("^(\\s*(#|//|\\$ |```).*)*")
	historyKey  = regexp.MustCompile(`(?is)^\s*\{.*?"(log_history"\s*:\s*\[|is_world_process_zero")`)
	recordsList = regexp.MustCompile(`(?is)^\s*\[\s*\{[^\]]*?loss[^"]*"\s*:`)
	// nonFinite matches strings too, so that what is in them is passed over.
	nonFinite = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|NaN|-?Infinity`)
)

// maxKeys bounds the work on a history in which every record has new names.
const maxKeys = 10000

// JSON reads the Hugging Face Trainer's trainer_state.json, or a bare list of such records.
func JSON(s trainlog.Settings) ingest.Format {
	return ingest.Format{
		Name: "metrics JSON",
		Recognise: func(head []byte) bool {
			body := bytes.TrimSpace(head[len(preamble.Find(head)):])
			return bytes.HasPrefix(body, []byte("{")) && historyKey.Match(body) || bytes.HasPrefix(body, []byte("[")) && recordsList.Match(body)
		},
		Read: func(r io.Reader, file ingest.File, sink ingest.Sink) error {
			return expectSteps(file, sink, func(emit func(event.Event)) error { return readJSON(s, r, file, sink, emit) })
		},
	}
}

type trainerState struct {
	History  []json.RawMessage `json:"log_history"`
	MaxSteps json.Number       `json:"max_steps"`
}

func decodeState(r io.Reader, file ingest.File) (state trainerState, err error) {
	content, err := ingest.Document(r, file)
	if err != nil {
		return state, err
	}
	above := preamble.Find(content)
	copy(above, append(bytes.Repeat([]byte("\n"), bytes.Count(above, []byte("\n"))), bytes.Repeat([]byte(" "), len(above))...))
	content = quoteNonFinite(bytes.TrimRight(content, "` \r\n"))
	var into any = &state
	if bytes.HasPrefix(bytes.TrimSpace(content), []byte("[")) {
		into = &state.History
	}
	if err := json.Unmarshal(content, into); err != nil {
		line := 0
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			line = 1 + bytes.Count(content[:min(int(syntax.Offset), len(content))], []byte("\n"))
		}
		return state, file.Errorf(line, "%w", err)
	}
	return state, nil
}

// quoteNonFinite makes JSON of the bare NaN and Infinity that Python writes.
func quoteNonFinite(content []byte) []byte {
	if !bytes.Contains(content, []byte("NaN")) && !bytes.Contains(content, []byte("Infinity")) {
		return content
	}
	return nonFinite.ReplaceAllFunc(content, func(token []byte) []byte {
		if token[0] == '"' {
			return token
		}
		return strconv.AppendQuote(nil, string(token))
	})
}

func readJSON(s trainlog.Settings, r io.Reader, file ingest.File, sink ingest.Sink, emit func(event.Event)) error {
	state, err := decodeState(r, file)
	if err != nil {
		return err
	}
	records := make([]map[string]any, len(state.History))
	keys := map[string]bool{}
	for i, raw := range state.History {
		if json.Unmarshal(raw, &records[i]) != nil {
			sink.Problem(file.Errorf(0, "record %d is not an object of metrics", i+1))
		}
		if _, summary := records[i]["train_runtime"]; summary {
			records[i] = nil
		}
		for key := range records[i] {
			keys[key] = true
			if len(keys) > maxKeys {
				return file.Errorf(0, "there are over %d names of metrics", maxKeys)
			}
		}
	}
	names := slices.Sorted(maps.Keys(keys))
	columns := trainlog.NewColumns(s, file, names, emit)
	defer columns.Close()
	if planned, err := state.MaxSteps.Float64(); err == nil && planned > 0 && planned < 1e15 {
		columns.Planned = int64(planned)
	}
	var read []int
	for column := range names {
		if columns.Reads(column) {
			read = append(read, column)
		}
	}
	for i, record := range records {
		good := true
		for _, column := range read {
			if !setJSON(columns, column, record[names[column]]) {
				good = false
				sink.Problem(file.Errorf(0, "record %d: %.40q is not a number", i+1, names[column]))
			}
		}
		columns.EndRow(good)
	}
	return nil
}

func setJSON(columns *trainlog.Columns, column int, value any) bool {
	switch value := value.(type) {
	case nil:
	case float64:
		columns.Set(column, value)
	case string:
		number, err := strconv.ParseFloat(value, 64)
		if err != nil {
			return value == "" || columns.SetText(column, value)
		}
		columns.Set(column, number)
	default:
		return false
	}
	return true
}

// Package mmpmon reads the counters of IBM Storage Scale (GPFS). They have no latency, which the probe supplies.
package mmpmon

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
	"github.com/jobwatch-hpc/jobwatch/ingest/tool"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const name = "mmpmon"

var signals = []struct {
	key    string
	signal event.Signal
}{
	{"_br_", event.FSReadBytes}, {"_bw_", event.FSWriteBytes}, {"_rdc_", event.FSReadOps}, {"_wc_", event.FSWriteOps},
	{"_oc_", event.FSMetadataOps}, {"_cc_", event.FSMetadataOps}, {"_dir_", event.FSMetadataOps}, {"_iu_", event.FSMetadataOps},
}

var (
	response = regexp.MustCompile(`(?m)^\s*(mmpmon> *)?_fs_io_s_ `)
	others   = regexp.MustCompile(`(?m)^(mm\w+:\w*:HEADER:|mmpmon node \S+ name |_(io_s|rhist)_ _n_ )`)
)

// Formats lists the saved outputs of Storage Scale.
func Formats() []ingest.Format {
	return []ingest.Format{
		{Name: "mmpmon fs_io_s", Recognise: response.Match, Read: func(r io.Reader, file ingest.File, sink ingest.Sink) error {
			return read(r, file, sink, false)
		}},
		ingest.Unread("a report of Storage Scale", "save the output of: echo fs_io_s | mmpmon -p -s", others.Match),
	}
}

// read leaves a live event's node and time to the caller, because Storage Scale may know the node by its name on another network.
func read(r io.Reader, file ingest.File, sink ingest.Sink, live bool) error {
	return ingest.Lines(r, file, sink, func(number int, line []byte) {
		_, rest, found := strings.Cut(string(line), "_fs_io_s_ ")
		if !found {
			return
		}
		e, err := parse(strings.Fields(rest))
		if live {
			e.Node, e.Time = "", time.Time{}
		}
		if err != nil {
			sink.Problem(file.Errorf(number, "%w", err))
		} else {
			readings.EmitPossible(e, sink)
		}
	})
}

func parse(words []string) (event.Event, error) {
	fields := map[string]string{}
	for i := 0; i+1 < len(words); i += 2 {
		fields[words[i]] = words[i+1]
	}
	e := event.Event{Source: name, Node: fields["_nn_"], Device: fields["_fs_"]}
	if code := fields["_rc_"]; code == "1" {
		return e, nil // Nothing is mounted.
	} else if code != "0" || e.Device == "" {
		return e, fmt.Errorf("the response names no file system, or has the error code %.10q", code)
	}
	if seconds, err := strconv.ParseUint(fields["_t_"], 10, 32); err == nil {
		micros, _ := strconv.ParseUint(fields["_tu_"], 10, 20)
		e.Time = time.Unix(int64(seconds), int64(micros)*1000).UTC()
	}
	for _, s := range signals {
		count, err := strconv.ParseUint(fields[s.key], 10, 64)
		if err != nil {
			return e, fmt.Errorf("%s is missing, or is not a count", s.key)
		}
		e.Values.Add(s.signal, float64(count))
	}
	return e, nil
}

// Settings configure the live source.
type Settings struct {
	// Disabled turns the source off.
	Disabled bool `yaml:"disabled"`
	// Path is the program. By default it is looked for in PATH and /usr/lpp/mmfs/bin.
	Path string `yaml:"path"`
}

// Source runs mmpmon, and emits one event for each mounted file system.
func Source(s Settings) ingest.Source {
	return tool.Source(name, tool.EveryPoll, func(ctx context.Context, sink ingest.Sink) error {
		path, err := tool.Find(s.Path, name, "/usr/lpp/mmfs/bin")
		if err != nil {
			return err
		}
		_, err = tool.Command{Path: path, Args: []string{"-p", "-s"}, Stdin: "fs_io_s\n"}.Stream(ctx, func(r io.Reader) error {
			return read(r, ingest.File{Name: name}, sink, true)
		})
		return err
	})
}

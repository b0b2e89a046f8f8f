// Package wire is the stored form of events: versioned protobuf batches, laid out in columns so
// that a node's whole interval, or the steps of all its ranks, decode with a few allocations.
// Times come back in UTC.
package wire

import (
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	pb "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

const (
	// formatVersion is the layout that Encode writes.
	formatVersion = 1
	// MaxEvents is the most that one batch holds.
	MaxEvents = 1 << 14

	sentField = 2
)

// Stamp returns a copy of an encoded batch that gives all its events the Sent time.
func Stamp(batch []byte, sent time.Time) []byte {
	stamped := protowire.AppendTag(slices.Grow(slices.Clip(batch), 9), sentField, protowire.Fixed64Type)
	return protowire.AppendFixed64(stamped, uint64(sent.UnixNano()))
}

// nameColumn ties a column of name numbers to its field of an event.
type nameColumn struct {
	column *[]uint32
	field  func(*event.Event) *string
}

func nameColumns(b *pb.Batch) [15]nameColumn {
	return [...]nameColumn{
		{&b.Types, func(e *event.Event) *string { return (*string)(&e.Type) }},
		{&b.Clusters, func(e *event.Event) *string { return &e.Cluster }},
		{&b.Sources, func(e *event.Event) *string { return &e.Source }},
		{&b.Nodes, func(e *event.Event) *string { return &e.Node }},
		{&b.Devices, func(e *event.Event) *string { return &e.Device }},
		{&b.Uuids, func(e *event.Event) *string { return &e.UUID }},
		{&b.Models, func(e *event.Event) *string { return &e.Model }},
		{&b.Jobs, func(e *event.Event) *string { return &e.Job }},
		{&b.Phases, func(e *event.Event) *string { return (*string)(&e.Phase) }},
		{&b.Classes, func(e *event.Event) *string { return (*string)(&e.Class) }},
		{&b.Statuses, func(e *event.Event) *string { return (*string)(&e.Status) }},
		{&b.StageWorks, func(e *event.Event) *string { return (*string)(&e.Stage.Work) }},
		{&b.StageLosses, func(e *event.Event) *string { return &e.Stage.Loss }},
		{&b.Checkpoints, func(e *event.Event) *string { return &e.Checkpoint }},
		{&b.Bearings, func(e *event.Event) *string { return (*string)(&e.Bearing) }},
	}
}

// numberColumn ties a column of differences to its field of an event.
type numberColumn struct {
	column *[]int64
	get    func(*event.Event) int64
	set    func(*event.Event, int64)
}

func numberColumns(b *pb.Batch) [9]numberColumn {
	type ev = event.Event
	return [...]numberColumn{
		{&b.Times, func(e *ev) int64 { return packTime(e.Time) }, func(e *ev, n int64) { e.Time = unpackTime(n) }},
		{&b.SentTimes, func(e *ev) int64 { return packTime(e.Sent) }, func(e *ev, n int64) { e.Sent = unpackTime(n) }},
		{&b.ArrivedTimes, func(e *ev) int64 { return packTime(e.Arrived) }, func(e *ev, n int64) { e.Arrived = unpackTime(n) }},
		{&b.Attempts, func(e *ev) int64 { return int64(e.Attempt) }, func(e *ev, n int64) { e.Attempt = int(n) }},
		{&b.Ranks, func(e *ev) int64 { return int64(e.Rank) }, func(e *ev, n int64) { e.Rank = int(n) }},
		{&b.Steps, func(e *ev) int64 { return e.Step }, func(e *ev, n int64) { e.Step = n }},
		{&b.PlannedSteps, func(e *ev) int64 { return e.PlannedSteps }, func(e *ev, n int64) { e.PlannedSteps = n }},
		{&b.StageNumbers, func(e *ev) int64 { return int64(e.Stage.Number) }, func(e *ev, n int64) { e.Stage.Number = int(n) }},
		{&b.StageFlags, packStageFlags, func(e *ev, n int64) { e.Stage.Uneven, e.Stage.LossRises = n&unevenFlag != 0, n&lossRisesFlag != 0 }},
	}
}

const unevenFlag, lossRisesFlag = 1, 2

func packStageFlags(e *event.Event) (flags int64) {
	if e.Stage.Uneven {
		flags |= unevenFlag
	}
	if e.Stage.LossRises {
		flags |= lossRisesFlag
	}
	return flags
}

// packTime clamps what nanoseconds cannot hold, so that an absurd time stays absurd instead of wrapping.
func packTime(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return max(int64(t.Sub(time.Unix(0, 0))), math.MinInt64+1) ^ math.MinInt64
}

func unpackTime(n int64) time.Time {
	if n == 0 {
		return time.Time{}
	}
	return time.Unix(0, n^math.MinInt64).UTC()
}

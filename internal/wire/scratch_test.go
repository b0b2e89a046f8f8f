package wire

import (
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	pb "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

// The library is the oracle, whatever the scratch held before.
func FuzzScratch(f *testing.F) {
	long, _ := Encode(interval())
	short, _ := Encode([]event.Event{{Type: event.TypeJob, Step: -3, Spec: &event.JobSpec{User: "u"}}})
	f.Add(long, Stamp(short, time.Unix(1, 0)))
	f.Add(short, append(long, short...))
	f.Add(long, long[:len(long)-3])
	f.Add(long, []byte("\x28\x07\x2a\x01\x09\x2a\x01\x80"))
	f.Fuzz(func(t *testing.T, before, data []byte) {
		s, want := scratches.New().(*scratch), &pb.Batch{}
		_ = s.unmarshal(before)
		err, wantErr := s.unmarshal(data), proto.Unmarshal(data, want)
		if (err == nil) != (wantErr == nil) || err == nil && !proto.Equal(&s.batch, want) {
			t.Errorf("got %v, %v\nwant %v, %v", &s.batch, err, want, wantErr)
		}
	})
}

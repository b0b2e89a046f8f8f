package bus

import (
	"context"
	"crypto/rand"
	"testing"
	"time"
)

func TestABucketOfAnySizeKeepsValuesBeyondOneMessage(t *testing.T) {
	b, _ := open(t, Options{})
	ctx := patient(t)
	noise := func() []byte {
		data := make([]byte, 3*maxBatchBytes)
		rand.Read(data)
		return data
	}
	wantError(t, must(OpenKV[[]byte](ctx, b, Bucket{Name: "small"})).Put(ctx, "storm", noise()), ErrUnstorable)

	bucket := Bucket{Name: "incidents", TTL: time.Hour, AnySize: true}
	writer, reader := must(OpenKV[[]byte](ctx, b, bucket)), must(OpenKV[[]byte](ctx, b, bucket))
	var revision uint64
	for n, value := range [][]byte{noise(), noise(), []byte("small again"), noise()} {
		revision = must(writer.Update(ctx, "storm", value, revision))
		var watched Entry[[]byte]
		watching, stop := context.WithCancel(ctx)
		_ = reader.Watch(watching, func(entry Entry[[]byte]) { watched = entry }, stop)
		for _, entry := range append(must(reader.List(ctx)), must(reader.Get(ctx, "storm")), watched) {
			if string(entry.Value) != string(value) || entry.Revision != must(reader.Revision(ctx, "storm")) {
				t.Errorf("value %d of %d bytes is read as %d bytes, at revision %d of %d", n, len(value), len(entry.Value), entry.Revision, revision)
			}
		}
	}
	check(t, writer.overflow.objects.Delete(ctx, keyPrefix+"storm"))
	wantError(t, errOf(reader.Get(ctx, "storm")), ErrDamaged)
}

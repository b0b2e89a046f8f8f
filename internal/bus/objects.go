package bus

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobwatch-hpc/jobwatch/internal/wait"
)

// Objects is a store of files of any size. A name is any text that is not empty.
type Objects struct {
	bus    *Bus
	bucket string
	store  jetstream.ObjectStore
	stream jetstream.Stream
}

// Objects opens a store, and makes it if it is new. With a ttl, an object goes that long after it was put.
func (b *Bus) Objects(ctx context.Context, name string, ttl time.Duration) (*Objects, error) {
	o := &Objects{bus: b, bucket: streamPrefix + encode(name)}
	return o, retry(ctx, func(ctx context.Context) (err error) {
		o.store, err = b.js.CreateOrUpdateObjectStore(ctx, jetstream.ObjectStoreConfig{
			Bucket: o.bucket, TTL: ttl, Replicas: b.replicas,
		})
		if err == nil {
			o.stream, err = b.js.Stream(ctx, "OBJ_"+o.bucket)
		}
		return err
	})
}

// objectTimeout bounds the transfer of one object.
const objectTimeout = 2 * time.Minute

// Put stores an object. One of the same name stays in place until the new one is whole.
//
// The layout is that of NATS's object store, but its client is not used to write: that publishes an object's name before
// the chunks are acknowledged, and waits for ever for an acknowledgement that a dying server has lost.
func (o *Objects) Put(ctx context.Context, name string, content io.Reader) error {
	ctx, cancel := context.WithTimeout(ctx, objectTimeout)
	defer cancel()
	old, err := o.info(ctx, name)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return err
	}
	info := jetstream.ObjectInfo{ObjectMeta: jetstream.ObjectMeta{Name: name}, Bucket: o.bucket, NUID: rand.Text()}
	if err := o.putChunks(ctx, &info, content); err != nil {
		o.purge(ctx, &info)
		return err
	}
	meta, err := json.Marshal(info)
	if err != nil {
		return err
	}
	// After a failure here the name may lead to either content, so both stay.
	if err := o.publish(ctx, &nats.Msg{
		Subject: "$O." + o.bucket + ".M." + base64.URLEncoding.EncodeToString([]byte(name)),
		Header:  nats.Header{jetstream.MsgRollup: {jetstream.MsgRollupSubject}}, Data: meta,
	}); err != nil {
		return err
	}
	if old != nil {
		o.purge(ctx, old)
	}
	return nil
}

func (o *Objects) putChunks(ctx context.Context, info *jetstream.ObjectInfo, content io.Reader) error {
	digest := sha256.New()
	for {
		// Each chunk costs a sync, so they are large.
		chunk, err := io.ReadAll(io.LimitReader(content, maxBatchBytes))
		if err != nil || len(chunk) == 0 {
			info.Digest = jetstream.GetObjectDigestValue(digest)
			return err
		}
		digest.Write(chunk)
		info.Chunks, info.Size = info.Chunks+1, info.Size+uint64(len(chunk))
		if err := o.publish(ctx, &nats.Msg{Subject: o.chunks(info), Data: chunk}); err != nil {
			return err
		}
	}
}

func (o *Objects) publish(ctx context.Context, m *nats.Msg) error {
	id := jetstream.WithMsgID(rand.Text())
	return retry(ctx, func(ctx context.Context) error {
		_, err := o.bus.js.PublishMsg(ctx, m, id)
		return err
	})
}

func (o *Objects) chunks(info *jetstream.ObjectInfo) string {
	return "$O." + o.bucket + ".C." + info.NUID
}

// purge drops the chunks of an object that was replaced or never finished. A failure only wastes their space.
func (o *Objects) purge(ctx context.Context, info *jetstream.ObjectInfo) {
	_ = retry(ctx, func(ctx context.Context) error {
		return o.stream.Purge(ctx, jetstream.WithPurgeSubject(o.chunks(info)))
	})
}

func (o *Objects) info(ctx context.Context, name string) (info *jetstream.ObjectInfo, err error) {
	err = o.bus.retryRead(ctx, func(ctx context.Context) (err error) {
		info, err = o.store.GetInfo(ctx, name)
		return err
	})
	if errors.Is(err, jetstream.ErrObjectNotFound) {
		return nil, ErrNotFound
	}
	return info, err
}

// Get returns an object's content, or ErrNotFound, or ErrDamaged with what is left of it.
func (o *Objects) Get(ctx context.Context, name string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, objectTimeout)
	defer cancel()
	// An object that is being replaced, or that a replica has only part of, looks damaged for a moment.
	for pause := 20 * time.Millisecond; ; pause *= 2 {
		content, err := o.read(ctx, name)
		if !errors.Is(err, ErrDamaged) || pause > requestTimeout {
			return content, err
		}
		if !wait.Sleep(ctx, pause) {
			return nil, ctx.Err()
		}
	}
}

func (o *Objects) read(ctx context.Context, name string) ([]byte, error) {
	info, err := o.info(ctx, name)
	if err != nil {
		return nil, err
	}
	var content []byte
	chunks := &cursor{bus: o.bus, stream: o.stream.CachedInfo().Config.Name, filter: o.chunks(info), next: 1}
	for range info.Chunks {
		if next, err := earliest(ctx, []*cursor{chunks}); err != nil {
			return nil, err
		} else if next == nil {
			return content, ErrDamaged
		}
		content = append(content, chunks.pop().data...)
	}
	digest := sha256.New()
	digest.Write(content)
	if jetstream.GetObjectDigestValue(digest) != info.Digest {
		return content, ErrDamaged
	}
	return content, nil
}

// Delete removes an object. One that is not there is no error.
func (o *Objects) Delete(ctx context.Context, name string) error {
	if err := o.store.Delete(ctx, name); !errors.Is(err, jetstream.ErrObjectNotFound) {
		return err
	}
	return nil
}

package bus

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// Objects is a store of files of any size. A name is any text that is not empty.
type Objects struct{ store jetstream.ObjectStore }

// Objects opens a store, and makes it if it is new. With a ttl, an object goes that long after it was put.
func (b *Bus) Objects(ctx context.Context, name string, ttl time.Duration) (*Objects, error) {
	o := &Objects{}
	return o, retry(ctx, func(ctx context.Context) (err error) {
		o.store, err = b.js.CreateOrUpdateObjectStore(ctx, jetstream.ObjectStoreConfig{
			Bucket: streamPrefix + encode(name), TTL: ttl, Replicas: b.replicas,
		})
		return err
	})
}

// objectTimeout bounds the transfer of one object.
const objectTimeout = 2 * time.Minute

// Put stores an object. One of the same name stays in place until the new one is whole.
func (o *Objects) Put(ctx context.Context, name string, content io.Reader) error {
	ctx, cancel := context.WithTimeout(ctx, objectTimeout)
	defer cancel()
	// Each chunk costs a sync, so they are large.
	_, err := o.store.Put(ctx, jetstream.ObjectMeta{Name: name, Opts: &jetstream.ObjectMetaOptions{ChunkSize: maxBatchBytes}}, content)
	return err
}

// Get returns an object's content, or ErrNotFound.
func (o *Objects) Get(ctx context.Context, name string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, objectTimeout)
	defer cancel()
	content, err := o.store.GetBytes(ctx, name)
	if errors.Is(err, jetstream.ErrObjectNotFound) {
		return nil, ErrNotFound
	}
	if errors.Is(err, jetstream.ErrDigestMismatch) {
		return nil, ErrDamaged
	}
	return content, err
}

// Delete removes an object. One that is not there is no error.
func (o *Objects) Delete(ctx context.Context, name string) error {
	if err := o.store.Delete(ctx, name); !errors.Is(err, jetstream.ErrObjectNotFound) {
		return err
	}
	return nil
}

package bus

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// overflowed stands in a bucket for a value that is too large for one message. The value is then the object of the key's name.
const overflowed = "\x00overflowed"

// overflow is the object store behind a bucket of values of any size. It is made when first needed.
// An object is replaced before its key is written, so a reader may get a value that is newer than the key's revision.
type overflow struct {
	bucket Bucket

	mu      sync.Mutex
	objects *Objects
}

func (o *overflow) open(ctx context.Context, b *Bus) (*Objects, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.objects == nil {
		ttl := o.bucket.TTL
		if ttl > 0 {
			ttl += time.Hour // It must outlast its key.
		}
		objects, err := b.Objects(ctx, "large-"+o.bucket.Name, ttl)
		if err != nil {
			return nil, err
		}
		o.objects = objects
	}
	return o.objects, nil
}

// fit returns what to write under a key for an encoded value.
func (k *KV[T]) fit(ctx context.Context, key string, data []byte) ([]byte, error) {
	if len(data) <= maxBatchBytes {
		return data, nil
	}
	if !k.overflow.bucket.AnySize {
		return nil, fmt.Errorf("%w: %d bytes is over the limit of %d", ErrUnstorable, len(data), maxBatchBytes)
	}
	objects, err := k.overflow.open(ctx, k.bus)
	if err != nil {
		return nil, err
	}
	return []byte(overflowed), objects.Put(ctx, keyPrefix+key, bytes.NewReader(data))
}

// whole returns the encoded value for what was read under a key.
func (k *KV[T]) whole(ctx context.Context, key string, data []byte) ([]byte, error) {
	if string(data) != overflowed {
		return data, nil
	}
	objects, err := k.overflow.open(ctx, k.bus)
	if err != nil {
		return nil, err
	}
	if data, err = objects.Get(ctx, keyPrefix+key); errors.Is(err, ErrNotFound) || errors.Is(err, ErrDamaged) {
		return nil, fmt.Errorf("%w: bucket %s, key %q: its large value is lost", ErrDamaged, k.name, key)
	}
	return data, err
}

// Revision returns a key's revision without decoding its value, or ErrNotFound.
func (k *KV[T]) Revision(ctx context.Context, key string) (revision uint64, err error) {
	err = k.do(ctx, k.bus.retryRead, key, func(ctx context.Context, key string) (err error) {
		var raw jetstream.KeyValueEntry
		if raw, err = k.kv.Get(ctx, key); err == nil {
			revision = raw.Revision()
		}
		return err
	})
	return revision, err
}

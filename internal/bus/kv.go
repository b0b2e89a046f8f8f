package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/internal/wait"
)

// The errors of buckets and object stores.
var (
	ErrNotFound = errors.New("not found")
	// ErrConflict means that the key is not at the revision that a write expected.
	ErrConflict = errors.New("changed by another writer")
	// ErrDamaged means that a value or an object is not what was put, or is not what this release can read.
	ErrDamaged = errors.New("what was stored is damaged, or from a newer jobwatch")
	// ErrUnstorable means that the value is too large, or has no JSON form. Trying again will not help.
	ErrUnstorable = errors.New("the value cannot be stored")
)

// Bucket describes a key-value bucket.
type Bucket struct {
	Name string
	// TTL drops an entry that long after its last write. Zero keeps it.
	TTL time.Duration
	// MaxBytes drops the entries written longest ago, to stay under it. Zero sets no cap.
	MaxBytes int64
	// Relaxed skips the sync of each write, for what can be worked out again after a crash.
	Relaxed bool
	// AnySize takes values that are too large for one message.
	AnySize bool
	// ephemeral keeps the bucket in memory on an embedded server, for data that does not outlive the process.
	ephemeral bool
}

// KV is a bucket of values, stored as JSON. A key is any text. Calls keep trying until ctx ends.
type KV[T any] struct {
	bus  *Bus
	name string
	kv   jetstream.KeyValue

	overflow overflow
	// partial is set where T has only some of the stored fields.
	partial bool
}

// Entry is a key's value at one revision. Revisions grow with each write to the bucket.
type Entry[T any] struct {
	Key      string
	Value    T
	Revision uint64
	// Deleted is set only in a watch. Expiry is not reported.
	Deleted bool
}

// OpenKV opens a bucket, and makes it if it is new.
func OpenKV[T any](ctx context.Context, b *Bus, bucket Bucket) (*KV[T], error) {
	name := streamPrefix + encode(bucket.Name)
	// The stream is made here because the client's own way cannot relax its storage.
	config := jetstream.StreamConfig{
		Name: "KV_" + name, Subjects: []string{"$KV." + name + ".>"}, MaxMsgsPerSubject: 1,
		MaxAge: bucket.TTL, MaxBytes: bucket.MaxBytes, AllowRollup: true, DenyDelete: true, AllowMsgTTL: true,
	}
	if bucket.ephemeral && !b.external() {
		config.Storage = jetstream.MemoryStorage
	}
	if err := b.ensureStream(ctx, config, bucket.Relaxed); err != nil {
		return nil, err
	}
	k := &KV[T]{bus: b, name: bucket.Name, overflow: overflow{bucket: bucket}}
	return k, retry(ctx, func(ctx context.Context) (err error) {
		k.kv, err = b.js.KeyValue(ctx, name)
		return err
	})
}

// keyPrefix keeps a key from being empty.
const keyPrefix = "k"

// do runs an operation on a key, and translates its errors.
func (k *KV[T]) do(ctx context.Context, retry retrier, key string, operation func(ctx context.Context, key string) error) error {
	// The key is part of a subject, and NATS hangs up on a line of 4 kB.
	key = keyPrefix + encode(key)
	if len(key) > 3000 {
		return ErrNotFound
	}
	err := retry(ctx, func(ctx context.Context) error { return operation(ctx, key) })
	switch {
	case errors.Is(err, jetstream.ErrKeyNotFound):
		return ErrNotFound
	case errors.Is(err, jetstream.ErrKeyExists):
		return ErrConflict
	}
	return err
}

// Get returns the key's entry, or ErrNotFound. In a NATS cluster it may be a moment out of date.
func (k *KV[T]) Get(ctx context.Context, key string) (Entry[T], error) {
	return k.GetAgain(ctx, key, 0)
}

// GetAgain is Get for a caller that has read the key at a revision. If it is still there, it needs no second check for unknown fields.
func (k *KV[T]) GetAgain(ctx context.Context, key string, revision uint64) (Entry[T], error) {
	var raw jetstream.KeyValueEntry
	if err := k.do(ctx, k.bus.retryRead, key, func(ctx context.Context, key string) (err error) {
		raw, err = k.kv.Get(ctx, key)
		return err
	}); err != nil {
		return Entry[T]{}, err
	}
	return k.entry(ctx, raw.Key(), raw.Value(), raw.Revision(), raw.Revision() == revision)
}

func (k *KV[T]) entry(ctx context.Context, key string, data []byte, revision uint64, checked bool) (Entry[T], error) {
	entry := Entry[T]{Key: decode(strings.TrimPrefix(key, keyPrefix)), Revision: revision, Deleted: len(data) == 0}
	if entry.Deleted {
		return entry, nil
	}
	data, err := k.whole(ctx, entry.Key, data)
	if err != nil {
		return entry, err
	}
	value, err := decodeValue[T](data, checked || k.partial)
	if err != nil {
		return entry, fmt.Errorf("%w: bucket %s, key %q: %w", ErrDamaged, k.name, entry.Key, err)
	}
	entry.Value = value
	return entry, nil
}

// GetSettled is Get for a value that may have been written a moment ago. In a NATS cluster, it asks
// a few more times while the answer is not the one expected, since a replica may be behind.
func (k *KV[T]) GetSettled(ctx context.Context, key string, expected func(T) bool) (Entry[T], error) {
	for tries := 1; ; tries++ {
		entry, err := k.Get(ctx, key)
		settled := err == nil && expected(entry.Value) || err != nil && !errors.Is(err, ErrNotFound)
		if settled || tries >= 2*k.bus.replicas-1 {
			return entry, err
		}
		if !wait.Sleep(ctx, 100*time.Millisecond) {
			return entry, ctx.Err()
		}
	}
}

// Latest returns the revision of the bucket's last write, which no later Get is behind. In a NATS cluster there is no such promise, and it is 0.
func (k *KV[T]) Latest(ctx context.Context) (uint64, error) {
	if k.bus.replicas > 1 {
		return 0, nil
	}
	stream, err := k.bus.js.Stream(ctx, k.stream())
	if err != nil {
		return 0, err
	}
	return stream.CachedInfo().State.LastSeq, nil
}

// Put sets the key's value.
func (k *KV[T]) Put(ctx context.Context, key string, value T) error {
	_, err := k.write(ctx, key, value, k.kv.Put)
	return err
}

// Create sets a key that has no value, or returns ErrConflict.
func (k *KV[T]) Create(ctx context.Context, key string, value T) (revision uint64, err error) {
	return k.write(ctx, key, value, func(ctx context.Context, key string, data []byte) (uint64, error) {
		return k.kv.Create(ctx, key, data)
	})
}

// Update sets a key that is still at the revision, or returns ErrConflict. Revision 0 is a key never written.
func (k *KV[T]) Update(ctx context.Context, key string, value T, revision uint64) (uint64, error) {
	return k.write(ctx, key, value, func(ctx context.Context, key string, data []byte) (uint64, error) {
		return k.kv.Update(ctx, key, data, revision)
	})
}

// Once sets a key that has no value, and returns the value that then holds, whoever set it.
func (k *KV[T]) Once(ctx context.Context, key string, value T) (T, error) {
	for {
		if _, err := k.Create(ctx, key, value); !errors.Is(err, ErrConflict) {
			return value, err
		}
		if entry, err := k.Get(ctx, key); !errors.Is(err, ErrNotFound) {
			return entry.Value, err
		}
	}
}

func (k *KV[T]) write(ctx context.Context, key string, value T, put func(context.Context, string, []byte) (uint64, error)) (revision uint64, err error) {
	data, err := encodeValue(value)
	if err == nil {
		data, err = k.fit(ctx, key, data)
	}
	if err != nil {
		return 0, err
	}
	err = k.do(ctx, retry, key, func(ctx context.Context, key string) (err error) {
		revision, err = put(ctx, key, data)
		return err
	})
	return revision, err
}

// markerAge is how long a watcher that is cut off can still learn of a deletion.
const markerAge = time.Hour

// Delete removes the key. One that is not there is no error.
func (k *KV[T]) Delete(ctx context.Context, key string) error {
	return k.do(ctx, retry, key, func(ctx context.Context, key string) error {
		// The client library's delete marker never expires, and would pile up in a bucket whose keys come and go.
		marker := &nats.Msg{Subject: "$KV." + k.kv.Bucket() + "." + key, Header: nats.Header{"KV-Operation": {"DEL"}}}
		_, err := k.bus.js.PublishMsg(ctx, marker, jetstream.WithMsgTTL(markerAge))
		return err
	})
}

// List returns every entry, in the order last written. With ErrDamaged, it returns those that can be read.
func (k *KV[T]) List(ctx context.Context) ([]Entry[T], error) {
	return k.Select(ctx, func(*T) bool { return true })
}

// Select is List for the values that keep picks. It never holds the others.
func (k *KV[T]) Select(ctx context.Context, keep func(*T) bool) ([]Entry[T], error) {
	var entries []Entry[T]
	places := map[string]int{}
	var damaged error
	if err := k.readToEnd(ctx, k.cursor(), func(entry Entry[T], err error) {
		if err != nil {
			damaged, entry.Deleted = err, true
		}
		// A key that is written during the listing comes twice.
		if earlier, seen := places[entry.Key]; seen {
			entries[earlier].Deleted = true
		}
		if !entry.Deleted && keep(&entry.Value) {
			places[entry.Key], entries = len(entries), append(entries, entry)
		}
	}); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(entries, func(e Entry[T]) bool { return e.Deleted }), damaged
}

func (k *KV[T]) stream() string { return "KV_" + k.kv.Bucket() }

func (k *KV[T]) cursor() *cursor {
	return &cursor{bus: k.bus, stream: k.stream(), filter: ">", next: 1}
}

// readToEnd calls each for the entries from the cursor to the bucket's end.
func (k *KV[T]) readToEnd(ctx context.Context, c *cursor, each func(Entry[T], error)) error {
	for c.drained = false; ; {
		if next, err := earliest(ctx, []*cursor{c}); next == nil {
			return err
		}
		m := c.pop()
		each(k.entry(ctx, m.subject[strings.LastIndexByte(m.subject, '.')+1:], m.data, m.Sequence, false))
	}
}

const pollEvery = 250 * time.Millisecond

// poll is Watch for a replicated bucket. A JetStream consumer lives on one server, and is slow to notice its loss.
func (k *KV[T]) poll(ctx context.Context, each func(Entry[T], error), caughtUp func()) error {
	c := k.cursor()
	err := k.readToEnd(ctx, c, each)
	if err == nil && caughtUp != nil {
		caughtUp()
	}
	for err == nil && wait.Sleep(ctx, pollEvery) {
		err = k.readToEnd(ctx, c, each)
	}
	return cmp.Or(ctx.Err(), err)
}

// Watch calls each for every entry in the order written, then caughtUp unless it is nil, and then
// each for every change. It returns when ctx ends, or with the error that broke the watch.
// A damaged entry is logged and left in the bucket, so that it holds up no other.
func (k *KV[T]) Watch(ctx context.Context, each func(Entry[T]), caughtUp func()) error {
	readable := func(entry Entry[T], err error) {
		if err != nil {
			k.bus.log.Error("a stored value is left out", zap.Error(err))
			return
		}
		each(entry)
	}
	if k.bus.replicas > 1 {
		return k.poll(ctx, readable, caughtUp)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var watcher jetstream.KeyWatcher
	if err := retry(ctx, func(context.Context) (err error) {
		watcher, err = k.kv.WatchAll(ctx)
		return err
	}); err != nil {
		return err
	}
	// The channel closes once ctx has ended. Leaving earlier would strand the goroutine that fills it.
	for raw := range watcher.Updates() {
		switch {
		case ctx.Err() != nil:
		case raw != nil:
			readable(k.entry(ctx, raw.Key(), raw.Value(), raw.Revision(), false))
		case caughtUp != nil:
			caughtUp()
		}
	}
	return cmp.Or(ctx.Err(), errors.New("the watch was cut"))
}

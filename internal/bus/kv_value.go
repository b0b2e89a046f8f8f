package bus

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go/jetstream"
)

// Values over compressFrom are compressed, which lets an incident of thousands of jobs fit in a message.
const (
	compressFrom = 128 << 10
	zstdMagic    = "\x28\xb5\x2f\xfd"
)

func encodeValue(value any) ([]byte, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnstorable, err)
	}
	if len(data) > compressFrom {
		data = zstd.EncodeTo(nil, data)
	}
	if len(data) > maxBatchBytes {
		return nil, fmt.Errorf("%w: %d bytes is over the limit of %d", ErrUnstorable, len(data), maxBatchBytes)
	}
	return data, nil
}

func decodeEntry[T any](raw jetstream.KeyValueEntry) (Entry[T], error) {
	return newEntry[T](raw.Key(), raw.Value(), raw.Revision())
}

func newEntry[T any](key string, data []byte, revision uint64) (entry Entry[T], err error) {
	entry = Entry[T]{Key: decode(strings.TrimPrefix(key, keyPrefix)), Revision: revision, Deleted: len(data) == 0}
	if bytes.HasPrefix(data, []byte(zstdMagic)) {
		data, err = zstd.DecodeTo(nil, data)
	}
	if err == nil && !entry.Deleted {
		err = json.Unmarshal(data, &entry.Value)
	}
	if err != nil {
		return entry, fmt.Errorf("%w: key %q: %w", ErrDamaged, entry.Key, err)
	}
	return entry, nil
}

package bus

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/klauspost/compress/zstd"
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
	return data, nil
}

// decodeValue refuses what it would not write back, such as a field of a newer release. The decoder's own
// check for unknown fields will not do, because some types write keys that they derive and do not read.
func decodeValue[T any](data []byte, checked bool) (value T, err error) {
	if bytes.HasPrefix(data, []byte(zstdMagic)) {
		if data, err = zstd.DecodeTo(nil, data); err != nil {
			return value, err
		}
	}
	if err := json.Unmarshal(data, &value); err != nil || checked {
		return value, err
	}
	again, err := json.Marshal(value)
	if err != nil || bytes.Equal(again, data) {
		return value, err
	}
	var stored, kept any
	if err := cmp.Or(json.Unmarshal(data, &stored), json.Unmarshal(again, &kept)); err != nil {
		return value, err
	}
	if stored == nil {
		return value, errors.New("it is null")
	}
	if path := lostField(stored, kept); path != "" {
		return value, fmt.Errorf("unknown field %s", path[1:])
	}
	return value, nil
}

// lostField returns the path of a field that holds something in one JSON tree, and that the other lacks.
func lostField(stored, kept any) string {
	switch stored := stored.(type) {
	case map[string]any:
		fields, _ := kept.(map[string]any)
		for key, value := range stored {
			other, found := fields[key]
			if !found && !slices.Contains([]any{nil, false, 0.0, ""}, value) {
				return "." + key
			}
			if path := lostField(value, other); path != "" {
				return "." + key + path
			}
		}
	case []any:
		items, _ := kept.([]any)
		for i := range min(len(stored), len(items)) {
			if path := lostField(stored[i], items[i]); path != "" {
				return fmt.Sprintf(".%d%s", i, path)
			}
		}
	}
	return ""
}

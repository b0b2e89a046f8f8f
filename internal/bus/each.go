package bus

import (
	"errors"
	"sync"
	"sync/atomic"
)

// inFlight is how many of Each's requests wait for their answers at once.
const inFlight = 32

// Each makes a request for each item, side by side and in no order. Round trips then share their wake-ups and writes.
// It stops at an error, unless that is of one key alone, and then returns it only if there is no worse.
func Each[T any](items []T, request func(T) error) error {
	var next atomic.Int64
	var fatal, skipped atomic.Pointer[error]
	var workers sync.WaitGroup
	for range min(inFlight, len(items)) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(items)) && fatal.Load() == nil; i = next.Add(1) - 1 {
				if err := request(items[i]); IsOfOneKey(err) {
					skipped.CompareAndSwap(nil, &err)
				} else if err != nil {
					fatal.CompareAndSwap(nil, &err)
				}
			}
		})
	}
	workers.Wait()
	for _, err := range []*error{fatal.Load(), skipped.Load()} {
		if err != nil {
			return *err
		}
	}
	return nil
}

// IsOfOneKey reports whether an error lies in a key or its value, so that trying again is useless and other keys are unharmed.
func IsOfOneKey(err error) bool {
	return errors.Is(err, ErrUnstorable) || errors.Is(err, ErrNotFound) || errors.Is(err, ErrDamaged)
}

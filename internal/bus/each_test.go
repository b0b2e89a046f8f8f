package bus

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
)

func TestEachGoesOnPastABadKeyButNotPastAFailure(t *testing.T) {
	var made atomic.Int64
	err := Each(make([]int, 1000), func(int) error {
		if made.Add(1)%100 == 0 {
			return ErrUnstorable
		}
		return nil
	})
	if made.Load() != 1000 || !errors.Is(err, ErrUnstorable) {
		t.Errorf("%d requests gave %v", made.Load(), err)
	}
	made.Store(0)
	err = Each(make([]int, 1000), func(int) error {
		if made.Add(1) == 1 {
			return ErrUnstorable
		}
		return context.Canceled
	})
	if made.Load() > inFlight+1 || !errors.Is(err, context.Canceled) {
		t.Errorf("%d requests gave %v", made.Load(), err)
	}
}

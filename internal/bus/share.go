package bus

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// shareParts is the number of leases that shared work is cut into.
const shareParts = 8

// Share spreads work on many things over all the processes that call it with one name, until ctx ends.
// Work runs once in each, and asks mine about a thing before each act. At most one process is told yes.
func (b *Bus) Share(ctx context.Context, name string, work func(ctx context.Context, mine func(thing string) bool)) {
	if !b.external() {
		work(ctx, func(string) bool { return true })
		return
	}
	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var wanted [shareParts]atomic.Bool
	var held [shareParts]atomic.Pointer[Lease]
	tasks.Go(func() { b.divide(ctx, name, &wanted) })
	for part := range shareParts {
		tasks.Go(func() {
			b.hold(ctx, fmt.Sprintf("%s, part %d", name, part), wanted[part].Load, func(ctx context.Context, lease *Lease) error {
				held[part].Store(lease)
				defer held[part].Store(nil)
				<-ctx.Done()
				return nil
			})
		})
	}
	work(ctx, func(thing string) bool {
		lease := held[hash(thing)%shareParts].Load()
		return lease != nil && lease.Check() == nil
	})
}

// divide keeps this process among the members, and works out which parts fall to it.
func (b *Bus) divide(ctx context.Context, name string, wanted *[shareParts]atomic.Bool) {
	group := name + "\n"
	me := group + b.process
	defer func() {
		leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), b.leaseTTL/5)
		defer cancel()
		_ = b.members.Delete(leaving, me) // A member that does not leave expires.
	}()
	for {
		if b.members.Put(ctx, me, true) == nil {
			if entries, err := b.members.List(ctx); err == nil {
				var members []string
				for _, entry := range entries {
					if strings.HasPrefix(entry.Key, group) {
						members = append(members, entry.Key)
					}
				}
				slices.Sort(members)
				for part := range wanted {
					wanted[part].Store(len(members) > 0 && members[part%len(members)] == me)
				}
			}
		}
		if !sleep(ctx, b.leaseTTL/5) {
			return
		}
	}
}

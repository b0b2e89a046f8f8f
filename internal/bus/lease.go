package bus

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/internal/wait"
)

// ErrLeaseLost means that another process may now be doing the work.
var ErrLeaseLost = errors.New("the lease was lost")

// Lease is the right to do one job that only one process may do. Its holder rewrites a key, each time
// against the last revision. A standby takes a key whose revision it has seen unchanged for the whole
// TTL, and the holder gives up sooner than that. No two machines' clocks are ever compared.
type Lease struct {
	bus  *Bus
	name string
	// renewed is when the last write that succeeded was sent.
	renewed atomic.Pointer[time.Time]

	writing  sync.Mutex
	revision uint64
}

// Check returns ErrLeaseLost unless the lease is sure to hold still. It does no I/O. Call it before each action:
// a process that was paused learns here that it must stop, even before its timers have fired.
func (l *Lease) Check() error {
	renewed, limit := *l.renewed.Load(), l.bus.leaseTTL*4/5
	// The wall clock is asked as well, because the monotonic one stops while a machine is suspended.
	if l.bus.external() && max(time.Since(renewed), time.Since(renewed.Round(0))) > limit {
		return ErrLeaseLost
	}
	return nil
}

type guardKey struct{}

// Guard returns a context under which each request to NATS, and each retry, begins with Check.
// Cancellation alone comes too late for a process that wakes in the middle of its work.
func (l *Lease) Guard(ctx context.Context) context.Context {
	return context.WithValue(ctx, guardKey{}, l)
}

func checkGuard(ctx context.Context) error {
	if lease, guarded := ctx.Value(guardKey{}).(*Lease); guarded {
		return lease.Check()
	}
	return nil
}

// Renew proves, against the bucket's revision, that no other process has taken the lease.
func (l *Lease) Renew(ctx context.Context) error {
	if err := l.Check(); err != nil || !l.bus.external() {
		return err
	}
	l.writing.Lock()
	defer l.writing.Unlock()
	ctx, cancel := context.WithDeadline(ctx, l.renewed.Load().Add(l.bus.leaseTTL*4/5))
	defer cancel()
	err := l.write(ctx, l.bus.process)
	if errors.Is(err, ErrConflict) {
		// The conflict may be with an earlier write of this process, which succeeded though its answer was lost.
		if entry, getErr := l.bus.leases.Get(ctx, l.name); getErr == nil && entry.Value == l.bus.process {
			l.revision = entry.Revision
			err = l.write(ctx, l.bus.process)
		}
	}
	if err != nil {
		if !errors.Is(ctx.Err(), context.Canceled) {
			l.renewed.Store(&time.Time{})
		}
		return errors.Join(ErrLeaseLost, err)
	}
	return nil
}

func (l *Lease) write(ctx context.Context, holder string) error {
	sent := time.Now()
	revision, err := l.bus.leases.Update(ctx, l.name, holder, l.revision)
	if err == nil {
		l.revision = revision
		l.renewed.Store(&sent)
	}
	return err
}

// Hold runs work whenever this process has the named lease, until ctx ends. The work's context ends
// when the lease is lost. When the work returns, the lease is given up and competed for again.
// A process calls it once for a name.
func (b *Bus) Hold(ctx context.Context, name string, work func(context.Context, *Lease) error) {
	b.hold(ctx, name, func() bool { return true }, work)
}

// hold is Hold for a lease that is taken and kept only while it is wanted.
func (b *Bus) hold(ctx context.Context, name string, wanted func() bool, work func(context.Context, *Lease) error) {
	for {
		lease := b.acquire(ctx, name, wanted)
		if lease == nil {
			return
		}
		b.log.Debug("took a lease", zap.String("lease", name))
		if err := lease.run(ctx, wanted, work); err != nil && ctx.Err() == nil && wanted() {
			b.log.Warn("work stopped, and will start again here or in another process", zap.String("lease", name), zap.Error(err))
		}
		// The pause gives a standby the first chance.
		if !wait.Sleep(ctx, b.leaseTTL/5) {
			return
		}
	}
}

func (b *Bus) acquire(ctx context.Context, name string, wanted func() bool) *Lease {
	lease := &Lease{bus: b, name: name}
	for since := time.Now(); ; {
		entry, err := b.leases.Get(ctx, name)
		if err == nil || errors.Is(err, ErrNotFound) {
			if entry.Revision != lease.revision {
				lease.revision, since = entry.Revision, time.Now()
			}
			// A lease that still names this process was dropped during an outage of NATS. Nobody took it, so there is no need to wait.
			free := entry.Value == "" || entry.Value == b.process || b.external() && time.Since(since) > b.leaseTTL
			if free && wanted() && b.yield(ctx) {
				if err := lease.write(ctx, b.process); err == nil {
					return lease
				}
			}
		}
		if !wait.Sleep(ctx, b.leaseTTL/10) {
			return nil
		}
	}
}

// yield sleeps in proportion to the leases held, so that a process with fewer wins the race. It is false if ctx ends.
func (b *Bus) yield(ctx context.Context) bool {
	return !b.external() || wait.Sleep(ctx, time.Duration(min(b.held.Load(), 10))*b.leaseTTL/50)
}

func (l *Lease) run(ctx context.Context, wanted func() bool, work func(context.Context, *Lease) error) error {
	l.bus.held.Add(1)
	defer l.bus.held.Add(-1)
	// Renewal goes on after ctx has ended, for as long as the work takes to wind down.
	renewing, stopRenewing := context.WithCancel(context.WithoutCancel(ctx))
	working, stopWork := context.WithCancelCause(ctx)
	var renewer sync.WaitGroup
	renewer.Go(func() {
		// An embedded server needs no renewal, since the lock on its data directory keeps other processes out.
		for l.bus.external() && wait.Sleep(renewing, l.bus.leaseTTL/5) {
			if err := l.Renew(renewing); err != nil {
				stopWork(err)
				return
			}
			if !wanted() {
				stopWork(nil)
			}
		}
	})
	err := work(working, l)
	if cause := context.Cause(working); cause != nil {
		err = cause
	}
	stopWork(nil)
	stopRenewing()
	renewer.Wait()

	releasing, cancel := context.WithTimeout(context.WithoutCancel(ctx), l.bus.leaseTTL/5)
	defer cancel()
	l.writing.Lock()
	defer l.writing.Unlock()
	l.renewed.Store(&time.Time{})
	_, _ = l.bus.leases.Update(releasing, l.name, "", l.revision) // A lease that is not released runs out.
	return err
}

// shareParts is the number of leases that shared work is cut into.
const shareParts = 8

// Share divides many items among the processes that call it with the same name, until ctx ends. Each process runs work once,
// which calls mine before it acts on an item. mine is true in at most one process at a time.
func (b *Bus) Share(ctx context.Context, name string, work func(ctx context.Context, mine func(item string) bool)) {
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
	tasks.Go(func() { b.assignParts(ctx, name, &wanted) })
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
	work(ctx, func(item string) bool {
		lease := held[hash(item)%shareParts].Load()
		return lease != nil && lease.Check() == nil
	})
}

// assignParts keeps this process among the members, and works out which parts fall to it.
func (b *Bus) assignParts(ctx context.Context, name string, wanted *[shareParts]atomic.Bool) {
	group := name + "\n"
	me := group + b.process
	defer func() {
		leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), b.leaseTTL/5)
		defer cancel()
		_ = b.members.Delete(leaving, me) // A member that does not leave expires.
	}()
	for {
		if members, err := b.renewMembership(ctx, group, me); err == nil {
			for part := range wanted {
				wanted[part].Store(len(members) > 0 && members[part%len(members)] == me)
			}
		}
		if !wait.Sleep(ctx, b.leaseTTL/5) {
			return
		}
	}
}

// renewMembership returns the group's members, in order.
func (b *Bus) renewMembership(ctx context.Context, group, me string) (members []string, err error) {
	if err := b.members.Put(ctx, me, true); err != nil {
		return nil, err
	}
	entries, err := b.members.List(ctx)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Key, group) {
			members = append(members, entry.Key)
		}
	}
	slices.Sort(members)
	return members, err
}

package bus

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobwatch-hpc/jobwatch/internal/bus/bustest"
)

func external(urls ...string) Options {
	return Options{Settings: Settings{URLs: urls, Shards: 2}, LeaseTTL: 2 * time.Second}
}

// background runs a task until the result is called or the test ends.
func background(t *testing.T, task func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(patient(t))
	var running sync.WaitGroup
	running.Go(func() { task(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func TestOnAClusterNodesKeepTheirRightsAndNothingIsLostWithAServer(t *testing.T) {
	t.Parallel()
	nats := bustest.Start(t)
	b, c := open(t, external(nats.URLs...))
	checkNodeRights(t, b, c)

	ctx := patient(t)
	reader, node := must(c.NewReader(ctx, nil)), dial(t, serveNodes(t, b), "token of n01")
	readThrough(t, reader, 9)
	var order, got []int
	for n := 10; n < 30; n += 2 {
		if n == 20 {
			nats.StopLeaderOf(t, c.samplesStream(partition("n01")%c.shards))
		}
		check(t, node.Publish(ctx, sample("n01", n)))
		check(t, c.Ordered().Publish(ctx, tick(n+1)))
		order, got = append(order, n, n+1), append(got, numbers(readThrough(t, reader, n+1).Events)...)
	}
	want(t, got, order...)
}

func TestAHolderThatIsCutOffStopsBeforeItsStandbyStarts(t *testing.T) {
	t.Parallel()
	nats := bustest.Start(t)
	link := nats.Link(t)
	holder, _ := open(t, external(link.URL))
	standby, _ := open(t, external(nats.URLs...))
	hold := func(b *Bus) (leases chan *Lease, stop func()) {
		leases = make(chan *Lease, 100)
		return leases, background(t, func(ctx context.Context) {
			b.Hold(ctx, "engine", func(ctx context.Context, lease *Lease) error {
				leases <- lease
				<-ctx.Done()
				return nil
			})
		})
	}
	ofHolder, _ := hold(holder)
	old := <-ofHolder
	ofStandby, stopStandby := hold(standby)
	link.Flow.Lock()
	taken := <-ofStandby
	wantError(t, old.Check(), ErrLeaseLost)
	link.Flow.Unlock()
	wantError(t, holder.format.Put(old.Guard(patient(t)), "late", 1), ErrLeaseLost)

	// Even a holder whose clock stood still is stopped, by the revision.
	asleep := &Lease{bus: holder, name: "engine", revision: 1}
	asleep.renewed.Store(new(time.Now()))
	wantError(t, asleep.Renew(patient(t)), ErrLeaseLost)

	stopStandby()
	<-ofHolder
	wantError(t, taken.Check(), ErrLeaseLost)
}

func TestAReplicatedBucketIsReadPastALastEntryThatHasExpired(t *testing.T) {
	t.Parallel()
	b, _ := open(t, external(bustest.Start(t).URLs...))
	ctx, cancel := context.WithCancel(patient(t))
	defer cancel()
	kv := must(OpenKV[int](ctx, b, Bucket{Name: "expiring"}))
	check(t, kv.Put(ctx, "a", 1))
	must(kv.kv.Create(ctx, keyPrefix+"b", []byte("2"), jetstream.KeyTTL(time.Second)))
	bustest.Await(t, "the entry to expire", func() bool { return len(must(kv.List(ctx))) == 1 })
	var seen []int
	wantError(t, kv.Watch(ctx, func(entry Entry[int]) {
		seen = append(seen, entry.Value)
		if entry.Key == "c" {
			cancel()
		}
	}, func() { check(t, kv.Put(ctx, "c", 3)) }), context.Canceled)
	want(t, []int{seen[0], seen[len(seen)-1]}, 1, 3)
}

func TestSharedWorkSpreadsAndIsNeverDoneTwice(t *testing.T) {
	t.Parallel()
	nats := bustest.Start(t)
	share := func() (mine func(string) bool, stop func()) {
		b, _ := open(t, external(nats.URLs...))
		got := make(chan func(string) bool)
		stop = background(t, func(ctx context.Context) {
			b.Share(ctx, "logs", func(ctx context.Context, mine func(string) bool) {
				got <- mine
				<-ctx.Done()
			})
		})
		return <-got, stop
	}
	first, stopFirst := share()
	second, _ := share()
	count := func() (ofFirst, ofSecond int) {
		for job := range 100 {
			a, b := first(fmt.Sprint(job)), second(fmt.Sprint(job))
			if a && b && first(fmt.Sprint(job)) {
				t.Fatalf("job %d has two followers", job)
			} else if a {
				ofFirst++
			} else if b {
				ofSecond++
			}
		}
		return ofFirst, ofSecond
	}
	bustest.Await(t, "an even spread", func() bool { a, b := count(); return a+b == 100 && a > 30 && b > 30 })
	stopFirst()
	bustest.Await(t, "the other to take all", func() bool { _, b := count(); return b == 100 })
}

func TestABackupCarriesARunningSiteToAClusterAndBack(t *testing.T) {
	t.Parallel()
	ctx, embedded := patient(t), Options{Dir: t.TempDir(), Settings: Settings{Shards: 1}}
	b, c := open(t, embedded)
	check(t, must(OpenKV[string](ctx, b, Bucket{Name: "tokens", Relaxed: true})).Put(ctx, "a", "hash"))
	check(t, must(b.Objects(ctx, "snapshots", 0)).Put(ctx, "latest", strings.NewReader("state")))
	check(t, c.Ordered().Publish(ctx, tick(1)))
	reader := must(c.NewReader(ctx, nil))
	readThrough(t, reader, 1)
	check(t, c.Local("n01").Publish(ctx, sample("n01", 2)))
	check(t, c.Ordered().Publish(ctx, tick(3)))

	from := embedded
	for _, to := range []Options{external(bustest.Start(t).URLs...), {Dir: t.TempDir()}} {
		var backup bytes.Buffer
		check(t, Backup(ctx, from, &backup))
		if to.Dir != "" {
			cut := bytes.NewReader(backup.Bytes()[:backup.Len()-5])
			if err := Restore(ctx, to, cut); err == nil || !strings.Contains(err.Error(), "cut short") {
				t.Fatalf("from a truncated backup: %v", err)
			}
		}
		check(t, Restore(ctx, to, bytes.NewReader(backup.Bytes())))
		if err := Restore(ctx, to, &backup); err == nil || !strings.Contains(err.Error(), "already has data") {
			t.Fatalf("over existing data: %v", err)
		}
		b, c := open(t, to)
		token := must(must(OpenKV[string](ctx, b, Bucket{Name: "tokens", Relaxed: true})).Get(ctx, "a")).Value
		want(t, []string{token, string(must(must(b.Objects(ctx, "snapshots", 0)).Get(ctx, "latest")))}, "hash", "state")
		want(t, numbers(readThrough(t, must(c.NewReader(ctx, reader.Positions())), 3).Events), 2, 3)
		from = to
	}
}

package courier_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/jobwatch-hpc/jobwatch/alerting/channel"
	"github.com/jobwatch-hpc/jobwatch/alerting/courier"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	mt "github.com/jobwatch-hpc/jobwatch/alerting/message/messagetest"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var errDown = errors.New("connection refused")

// rig is a courier on a fake clock, with one scripted channel. It is also that channel, and the thread store.
type rig struct {
	*courier.Courier
	start time.Time
	fail  func(ctx context.Context, d notify.Delivery, attempt int) error

	mu       sync.Mutex
	attempts map[string][]time.Duration
	sent     []string
	results  map[string]courier.Result
	stored   map[string][]byte
	screen   strings.Builder
	warnings *observer.ObservedLogs
}

func rigged(t *testing.T, fail func(context.Context, notify.Delivery, int) error, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{
			start: time.Now(), fail: fail, attempts: map[string][]time.Duration{}, results: map[string]courier.Result{}, stored: map[string][]byte{},
		}
		r.open(t)
		test(t, r)
	})
}

func (r *rig) open(t *testing.T) {
	core, warnings := observer.New(zap.WarnLevel)
	r.warnings = warnings
	r.Courier = courier.New(courier.Config{Log: zap.New(core), Channels: channel.Set{"fake": r}, Threads: r, Terminal: &r.screen, Done: func(result courier.Result) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.results[result.Delivery.ID] = result
	}})
	t.Cleanup(r.Close)
}

func (r *rig) Check(context.Context) error { return nil }

func (r *rig) Send(ctx context.Context, m message.Message, thread channel.Thread) (channel.Thread, error) {
	id := m.Delivery.ID
	r.mu.Lock()
	r.attempts[id] = append(r.attempts[id], time.Since(r.start))
	attempt := len(r.attempts[id])
	r.mu.Unlock()
	err := r.fail(ctx, m.Delivery, attempt)
	if err != nil && !errors.Is(err, channel.ErrStale) {
		return thread, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if thread == nil {
		r.sent, thread = append(r.sent, id), channel.Thread{"first": id}
	} else {
		r.sent = append(r.sent, id+" under "+thread["first"])
	}
	return thread, err
}

func (r *rig) Load(_ context.Context, key string) ([]byte, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stored[key], nil
}

func (r *rig) Save(_ context.Context, key string, value []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stored[key] = value
	return nil
}

// expect lets time pass, and compares all that has been sent.
func (r *rig) expect(t *testing.T, after time.Duration, sent ...string) {
	t.Helper()
	time.Sleep(after)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.sent, sent) {
		t.Errorf("sent %q, want %q", r.sent, sent)
	}
}

func (r *rig) expectOutcome(t *testing.T, id string, want courier.Outcome) {
	t.Helper()
	if got := r.results[id].Outcome; got != want {
		t.Errorf("%s: outcome %q, want %q", id, got, want)
	}
}

func delivery(id, to, thread string, reason notify.Reason) notify.Delivery {
	d := mt.Throttled(recipient.Recipient{Channel: "fake", To: to}, reason)
	d.ID, d.Thread = id, thread
	return d
}

func opened(id, to string) notify.Delivery { return delivery(id, to, id, notify.ReasonOpened) }

func always(err error) func(context.Context, notify.Delivery, int) error {
	return func(context.Context, notify.Delivery, int) error { return err }
}

func TestADeadRecipientDelaysNoOther(t *testing.T) {
	hang := func(ctx context.Context, d notify.Delivery, _ int) error {
		if d.To == "dead" {
			<-ctx.Done()
		}
		return ctx.Err()
	}
	rigged(t, hang, func(t *testing.T, r *rig) {
		r.Add(opened("a", "dead"))
		r.Add(opened("b", "alive"))
		r.expect(t, 0, "b")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		mt.Contains(t, fmt.Sprint(r.Drain(ctx)), "fake: 1 not sent")
		r.Close()
		r.expectOutcome(t, "a", "")
	})
}

func TestRetriesStartFastLevelOffAndEndAfterADay(t *testing.T) {
	rigged(t, always(errDown), func(t *testing.T, r *rig) {
		r.Add(opened("a", "x"))
		r.Add(opened("behind", "x"))
		r.expect(t, 25*time.Hour)
		r.expectOutcome(t, "behind", courier.Failed)
		at := r.attempts["a"]
		if last := at[len(at)-1]; at[2] > 5*time.Second || last < 24*time.Hour || len(at) > 2000 {
			t.Errorf("%d attempts, the third at %s and the last at %s", len(at), at[2], last)
		}
		for i := 1; i < len(at); i++ {
			if gap := at[i] - at[i-1]; gap > 61*time.Second {
				t.Fatalf("a gap of %s", gap)
			}
		}
		r.expectOutcome(t, "a", courier.Failed)
		if c, ok := r.results["a"].Command(); !ok || c.Action != event.ActionUndeliverable || c.ID != "a" || c.Note != errDown.Error() {
			t.Errorf("command %+v", c)
		}
		if h := r.Health()[0]; h.Failed != 2 || h.Pending != 0 || h.Error == "" || !h.LastSuccess.IsZero() {
			t.Errorf("health %+v", h)
		}
	})
}

func TestRetryAfterIsHonouredEvenByADrain(t *testing.T) {
	limited := func(_ context.Context, _ notify.Delivery, attempt int) error {
		return map[int]error{1: channel.RetryAfter(errDown, 90*time.Second)}[attempt]
	}
	rigged(t, limited, func(t *testing.T, r *rig) {
		r.Add(opened("a", "x"))
		r.Add(opened("a", "x"))
		r.expect(t, time.Second)
		if err := r.Drain(t.Context()); err != nil || !slices.Equal(r.attempts["a"], []time.Duration{0, 90 * time.Second}) {
			t.Errorf("attempts at %v: %v", r.attempts["a"], err)
		}
		r.expect(t, time.Hour, "a")
	})
}

func TestWhatRefusesEveryDirectMessageIsLoggedOnce(t *testing.T) {
	for refusal, want := range map[error]int{errDown: 1, channel.ErrUnknownPerson: 0} {
		rigged(t, always(channel.Permanent(refusal)), func(t *testing.T, r *rig) {
			for _, id := range []string{"a", "b"} {
				direct := opened(id, id)
				direct.Optional = true
				r.Add(direct)
			}
			r.expect(t, time.Minute)
			r.expectOutcome(t, "b", courier.Dropped)
			if r.warnings.Len() != want {
				t.Errorf("%v gave %v", refusal, r.warnings.All())
			}
		})
	}
}

func TestARefusalIsFinalAndAnOptionalOneIsQuiet(t *testing.T) {
	rigged(t, always(channel.Permanent(errDown)), func(t *testing.T, r *rig) {
		optional := opened("dm", "x")
		optional.Optional = true
		r.Add(optional)
		r.expect(t, 0)
		r.expectOutcome(t, "dm", courier.Dropped)
		if h := r.Health()[0]; h.Failed != 0 || h.Error != "" {
			t.Errorf("health %+v", h)
		}
		r.Add(opened("post", "x"))
		r.expect(t, 0)
		r.expectOutcome(t, "post", courier.Failed)
		fails := func(to string) bool { return r.Health()[0].Fails(recipient.Recipient{Channel: "fake", To: to}) }
		if !fails("x") || fails("z") {
			t.Errorf("after one refusal, x fails is %v and z %v", fails("x"), fails("z"))
		}
		r.Add(opened("again", "y"))
		if r.expect(t, 0); !fails("z") {
			t.Error("the same refusal of two addresses is not the channel's")
		}
	})
}

func TestEditsCoalesceAndNeverHoldUpNews(t *testing.T) {
	limited := func(_ context.Context, d notify.Delivery, _ int) error {
		return map[string]error{"e1": channel.RetryAfter(errDown, time.Minute)}[d.ID]
	}
	rigged(t, limited, func(t *testing.T, r *rig) {
		r.Add(opened("a", "x"))
		r.Add(delivery("e1", "x", "a", notify.ReasonEdited))
		r.expect(t, time.Second, "a")
		r.Add(delivery("e2", "x", "a", notify.ReasonEdited))
		r.Add(delivery("e3", "x", "a", notify.ReasonEdited))
		r.Add(opened("b", "x"))
		r.expect(t, 0, "a", "b")
		r.expect(t, time.Minute, "a", "b", "e3 under a")
		r.expectOutcome(t, "e1", courier.Dropped)
		r.expectOutcome(t, "e2", courier.Dropped)
	})
}

func TestAStaleFirstMessageIsEditedLaterWithoutRepeatingTheNews(t *testing.T) {
	stale := func(_ context.Context, d notify.Delivery, _ int) error {
		return map[string]error{"end": fmt.Errorf("%w: %w", channel.ErrStale, channel.RetryAfter(errDown, time.Minute))}[d.ID]
	}
	rigged(t, stale, func(t *testing.T, r *rig) {
		r.Add(opened("a", "x"))
		r.Add(delivery("end", "x", "a", notify.ReasonResolved))
		r.expect(t, 59*time.Second, "a", "end under a")
		r.expect(t, time.Second, "a", "end under a", "end/edit under a")
		r.expectOutcome(t, "end", courier.Delivered)
		r.expectOutcome(t, "end/edit", "")
	})
}

func TestARestartKeepsThreadsAndRepeatsNothing(t *testing.T) {
	rigged(t, always(nil), func(t *testing.T, r *rig) {
		r.Add(opened("a", "x"))
		r.expect(t, 0, "a")
		r.Close()
		r.open(t)
		r.Add(opened("a", "x"))
		r.Add(delivery("end", "x", "a", notify.ReasonResolved))
		r.expect(t, 0, "a", "end under a")
	})
}

func TestReconfigureRetriesAtOnceAndTheTerminalStandsIn(t *testing.T) {
	rigged(t, always(errDown), func(t *testing.T, r *rig) {
		r.Add(opened("a", "x"))
		r.Add(delivery("e", "x", "a", notify.ReasonEdited))
		r.expect(t, time.Hour)
		r.Reconfigure(nil, message.Composer{})
		r.expect(t, 0)
		if shown := r.screen.String(); strings.Count(shown, "jobwatch: [Warning] Job 4242") != 1 {
			t.Errorf("the terminal shows %q", shown)
		}
	})
}

func TestSendsInFlightAreBounded(t *testing.T) {
	slow := func(context.Context, notify.Delivery, int) error { time.Sleep(time.Second); return nil }
	rigged(t, slow, func(t *testing.T, r *rig) {
		for n := range 100 {
			r.Add(about(fmt.Sprint(n), fmt.Sprint(n), fmt.Sprint(n)))
		}
		synctest.Wait()
		if len(r.attempts) != 16 {
			t.Errorf("%d at once", len(r.attempts))
		}
		if err := r.Drain(t.Context()); err != nil || len(r.sent) != 100 {
			t.Errorf("%d sent: %v", len(r.sent), err)
		}
	})
}

func TestEachRecipientGetsEverythingOnceAndInOrderThroughRandomFailures(t *testing.T) {
	flaky := func(_ context.Context, d notify.Delivery, attempt int) error {
		random := rand.New(rand.NewPCG(uint64(d.Incident.Number), uint64(attempt)))
		return []error{nil, errDown, channel.RetryAfter(errDown, 7*time.Second)}[random.IntN(3)]
	}
	rigged(t, flaky, func(t *testing.T, r *rig) {
		var owed []string
		for n := range 300 {
			d := opened(fmt.Sprintf("%d-%03d", n%5, n), fmt.Sprint(n%5))
			d.Incident.Number, owed = int64(n), append(owed, d.ID)
			r.Add(d)
			time.Sleep(time.Duration(n%4) * time.Second)
		}
		if err := r.Drain(t.Context()); err != nil {
			t.Fatal(err)
		}
		slices.SortStableFunc(r.sent, func(a, b string) int { return int(a[0]) - int(b[0]) })
		r.expect(t, 0, slices.Sorted(slices.Values(owed))...)
	})
}

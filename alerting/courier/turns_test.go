package courier_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/channel"
	"github.com/jobwatch-hpc/jobwatch/alerting/courier"
	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
)

// about is a first message of an incident, to a user or to "oncall".
func about(id, user, to string) notify.Delivery {
	d := opened(id+"/"+to, to)
	d.Incident.ID, d.Incident.Jobs[0].User, d.Viewer = id, user, incident.Viewer{Operator: to == "oncall"}
	return d
}

// The ways in which 500 messages come at once.
var crowds = map[string]func(n int) notify.Delivery{
	"one incident": func(n int) notify.Delivery { return about("storm", fmt.Sprint("u", n), fmt.Sprint("u", n)) },
	"one user":     func(n int) notify.Delivery { return about(fmt.Sprint("i", n), "u", fmt.Sprint("friend", n)) },
	"many of each": func(n int) notify.Delivery { return about(fmt.Sprint("i", n), fmt.Sprint("u", n), fmt.Sprint("u", n)) },
}

func crowd(of func(int) notify.Delivery) (all []notify.Delivery) {
	for n := range 500 {
		all = append(all, of(n))
	}
	return all
}

// relay is a channel that waits for a chart as mail does, and then takes a tenth of a second.
type relay struct {
	*courier.Courier
	mu      sync.Mutex
	began   time.Time
	arrived []string
	at      map[string]time.Duration
	charted []string
}

func newRelay(t *testing.T, drawing time.Duration) *relay {
	r := &relay{began: time.Now(), at: map[string]time.Duration{}}
	r.Courier = courier.New(courier.Config{Channels: channel.Set{"fake": r}, Composer: message.Composer{Chart: func(ctx context.Context, _ notify.Delivery) ([]byte, error) {
		select {
		case <-time.After(drawing):
		case <-ctx.Done():
		}
		return []byte("png"), ctx.Err()
	}}})
	t.Cleanup(r.Close)
	return r
}

func (r *relay) Check(context.Context) error { return nil }

func (r *relay) Send(ctx context.Context, m message.Message, _ channel.Thread) (channel.Thread, error) {
	chart := m.Chart(ctx, 2*time.Second)
	time.Sleep(100 * time.Millisecond)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.arrived, r.at[m.Delivery.ID] = append(r.arrived, m.Delivery.ID), time.Since(r.began)
	if chart != nil {
		r.charted = append(r.charted, m.Delivery.ID)
	}
	return nil, nil
}

// decide hands over deliveries as the server does.
func (r *relay) decide(deliveries ...notify.Delivery) {
	var backlog courier.Backlog
	for backlog.Add(deliveries); backlog.Len() > 0; {
		_ = backlog.StoreNext(func(d notify.Delivery, turn courier.Turn) error { r.AddInTurn(d, turn); return nil })
	}
}

func (r *relay) drain(t *testing.T, want int) {
	t.Helper()
	if err := r.Drain(t.Context()); err != nil || len(r.arrived) != want {
		t.Fatalf("%d of %d arrived: %v", len(r.arrived), want, err)
	}
}

func TestInAStormOnCallIsFirstAndNoMailWaitsForAChart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRelay(t, time.Second)
		r.decide(append(crowd(crowds["one incident"]), about("storm", "u0", "oncall"))...)
		r.drain(t, 501)
		if r.arrived[0] != "storm/oncall" || r.at[r.arrived[0]] >= r.at[r.arrived[1]] || len(r.charted) > 0 {
			t.Errorf("the first were %v, and %d had charts", r.arrived[:3], len(r.charted))
		}
	})
}

func TestAnUnrelatedAlertOvertakesEveryCrowd(t *testing.T) {
	for name, of := range crowds {
		synctest.Test(t, func(t *testing.T) {
			r := newRelay(t, time.Second)
			r.decide(crowd(of)...)
			time.Sleep(time.Second)
			r.decide(about("lone", "other", "other"))
			r.drain(t, 501)
			if at := r.at["lone/other"]; at != 1100*time.Millisecond {
				t.Errorf("behind %s, it arrived at %s", name, at)
			}
		})
	}
}

func TestACrowdThatTricklesInIsOvertakenToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRelay(t, time.Second)
		for _, d := range crowd(crowds["one user"]) {
			r.decide(d)
		}
		time.Sleep(time.Second)
		// This one is behind its recipient's part of the crowd, and takes that along.
		r.decide(about("lone", "other", "friend499"))
		r.drain(t, 501)
		if first, second := r.at["i499/friend499"], r.at["lone/friend499"]; first >= second || second > 1200*time.Millisecond {
			t.Errorf("they arrived at %s and %s", first, second)
		}
	})
}

func TestALoneIncidentKeepsItsChartsUntilMessagesQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRelay(t, time.Second)
		r.decide(about("lone", "u", "u"), about("lone", "u", "lead"), about("lone", "u", "oncall"))
		r.drain(t, 3)
		if len(r.charted) != 3 {
			t.Errorf("only %v had charts", r.charted)
		}
		r.began, r.charted = time.Now(), nil
		r.decide(about("first", "u", "u"))
		time.Sleep(300 * time.Millisecond)
		r.decide(about("second", "u", "u"))
		r.drain(t, 5)
		if at := r.at["first/u"]; at != 400*time.Millisecond || !slices.Equal(r.charted, []string{"second/u"}) {
			t.Errorf("the first arrived at %s, and %v had charts", at, r.charted)
		}
	})
}

func TestABacklogKeepsEverythingAndEachRecipientsOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var backlog courier.Backlog
	owed, stored := map[string][]string{}, map[string][]string{}
	store := func(d notify.Delivery, _ courier.Turn) error {
		if random.IntN(10) == 0 {
			return errDown
		}
		stored[d.To] = append(stored[d.To], d.ID)
		return nil
	}
	for wave := range 50 {
		var decided []notify.Delivery
		for n := range random.IntN(60) {
			d := about(fmt.Sprint("i", random.IntN(3)), fmt.Sprint("u", random.IntN(3)), fmt.Sprint("to", random.IntN(20)))
			d.ID, d.Optional, d.Viewer.Operator = fmt.Sprint(wave, "/", n), random.IntN(3) == 0, random.IntN(9) == 0
			if random.IntN(4) == 0 {
				d.Reason = notify.ReasonEdited
			}
			decided, owed[d.To] = append(decided, d), append(owed[d.To], d.ID)
		}
		backlog.Add(decided)
		for left := backlog.Len() / 2 * min(49-wave, 1); backlog.Len() > left; {
			_ = backlog.StoreNext(store)
		}
	}
	for to := range owed {
		if !slices.Equal(stored[to], owed[to]) {
			t.Errorf("%s got %v, want %v", to, stored[to], owed[to])
		}
	}
}

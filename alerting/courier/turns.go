package courier

import (
	"cmp"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
)

// frontPlaces is how many messages of one incident or one user go ahead of every crowd.
const frontPlaces = 8

// Turn is where a delivery stood among those that were decided with it. The zero value is a delivery on its own.
type Turn struct {
	// Place is how many of them go before it on its channel.
	Place int `json:"place,omitempty"`
	// Rushed is set when they were too many to go at once, so that none may wait for a chart.
	Rushed bool `json:"rushed,omitempty"`
}

// tier says what goes first.
type tier int

const (
	tierOperators tier = iota
	tierFront
	tierCrowd
	tierUpkeep
	// tierCrowdOptional are direct messages to owners who also get a mail. Slack takes an hour over thousands of them.
	tierCrowdOptional
)

// rank orders deliveries, the lowest first.
type rank struct {
	tier  tier
	place int
}

func rankOf(d *notify.Delivery, place int) rank {
	switch {
	case message.Quiet(*d):
		return rank{tierUpkeep, place}
	case d.Viewer.Operator && d.Reason != notify.ReasonFinished:
		return rank{tierOperators, place}
	case place < frontPlaces:
		return rank{tierFront, place}
	case d.Optional:
		return rank{tierCrowdOptional, place}
	}
	return rank{tierCrowd, place}
}

func (r rank) compare(other rank) int {
	return cmp.Or(cmp.Compare(r.tier, other.tier), cmp.Compare(r.place, other.place))
}

func (r rank) crowded() bool { return r.tier == tierCrowd || r.tier == tierCrowdOptional }

// share is one incident's or one user's part of a lane.
type share struct{ lane, incident, user string }

// shares counts what is waiting, so that whoever has the least waiting goes first.
type shares map[share]int

func sharesOf(d *notify.Delivery) (of []share) {
	lane, about := laneName(d.Recipient), d.Incident
	switch {
	case message.Quiet(*d):
		return nil
	case about != nil:
		of = append(of, share{lane: lane, incident: about.ID})
	case len(d.Digest) > 0:
		about = &d.Digest[0]
	}
	switch {
	case d.Viewer.Operator:
	case about != nil && len(about.Jobs) > 0:
		of = append(of, share{lane: lane, user: about.Jobs[0].User})
	case about == nil:
		of = append(of, share{lane: lane}) // Notices name no user, and can wait, so they all have one share.
	}
	return of
}

// join counts a delivery, and returns how many of its incident's or its user's were waiting.
func (s shares) join(d *notify.Delivery) (place int) {
	for _, key := range sharesOf(d) {
		place = max(place, s[key])
		s[key]++
	}
	return place
}

func (s shares) leave(d *notify.Delivery) {
	for _, key := range sharesOf(d) {
		if s[key]--; s[key] == 0 {
			delete(s, key)
		}
	}
}

// Backlog puts deliveries that are yet to be stored in the order in which they should go. Its zero value is empty.
type Backlog struct{ waiting []*backlogged }

type backlogged struct {
	notify.Delivery
	turn Turn
	rank rank
}

// Add takes deliveries that were decided together.
func (b *Backlog) Add(deliveries []notify.Delivery) {
	if len(deliveries) == 0 {
		return
	}
	added, counts, news := make([]*backlogged, len(deliveries)), shares{}, map[string]int{}
	for i := range deliveries {
		d := &deliveries[i]
		added[i] = &backlogged{Delivery: *d, rank: rankOf(d, counts.join(d))}
		if !message.Quiet(*d) {
			news[laneName(d.Recipient)]++
		}
	}
	sortFairly(added)
	// Many small incidents at once are a crowd too, so places are counted again over them all.
	places := map[string]int{}
	for _, d := range added {
		lane := laneName(d.Recipient)
		d.turn = Turn{Place: places[lane], Rushed: news[lane] > maxSending}
		d.rank = rankOf(&d.Delivery, d.turn.Place)
		places[lane]++
	}
	b.waiting = append(b.waiting, added...)
	sortFairly(b.waiting)
}

// sortFairly sorts by rank, but keeps each recipient's order: a delivery takes along those before it.
func sortFairly(deliveries []*backlogged) {
	next := map[recipient.Recipient]rank{}
	for _, d := range slices.Backward(deliveries) {
		if later, ok := next[d.Recipient]; ok && later.compare(d.rank) < 0 {
			d.rank = later
		}
		next[d.Recipient] = d.rank
	}
	slices.SortStableFunc(deliveries, func(a, b *backlogged) int { return a.rank.compare(b.rank) })
}

// Len is how many are waiting.
func (b *Backlog) Len() int { return len(b.waiting) }

// StoreNext hands the next delivery to store, and keeps it only if that fails.
func (b *Backlog) StoreNext(store func(notify.Delivery, Turn) error) error {
	if err := store(b.waiting[0].Delivery, b.waiting[0].turn); err != nil {
		return err
	}
	b.waiting[0], b.waiting = nil, b.waiting[1:]
	return nil
}

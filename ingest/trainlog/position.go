package trainlog

// position turns a counter that may start again with each epoch into a step that only grows.
type position struct {
	started bool
	// at, total and epoch are what the last record showed.
	at, total, epoch int64
	// offset is the steps of the epochs before this one.
	offset int64
	stride int64
	// firstEpoch is 0 or 1. perEpoch says that the counter is known to start again.
	firstEpoch int64
	perEpoch   bool
	// repeats says that several processes print the same steps, and so may be a little out of order.
	repeats bool
	// rewound says that a bar has been drawn empty since the last record.
	rewound bool
}

// advance returns the record's step and the last that is planned, or says that the training began again.
// named is the last epoch that any line named, for logs that put it on a line of its own.
func (p *position) advance(r *record, named count) (step, planned int64, again bool) {
	c, epoch := r.count, r.epoch
	if epoch.name == nil && c.name.role != roleEpoch && c.name.role != roleTurn {
		epoch = named
	}
	back := c.at < p.at
	switch {
	case !p.started:
		p.started, p.firstEpoch = true, min(epoch.at, 1)
		if (r.epoch.name != nil || epoch.total > 0) && c.total > 0 && c.unnamed() {
			p.offset = (epoch.at - p.firstEpoch) * c.total
		}
	case r.clocked && r.epoch.name == nil && c.at == p.at && c.total == p.total && !p.rewound:
		// A redraw, whatever epoch a line has named meanwhile.
	case epoch.at > p.epoch && (c.at <= p.at || p.perEpoch && r.epoch.name != nil):
		p.offset, p.perEpoch = p.offset+(epoch.at-p.epoch)*max(p.total, p.at), true
	case back && r.epoch.name == nil && epoch.at >= p.epoch && p.wraps(c) && (!r.relapsed || epoch.name != nil):
		p.offset, p.perEpoch = p.offset+p.total, true
	case p.repeats && c.total == p.total && (back && p.at-c.at <= 3*p.stride || epoch.at == p.epoch-1 && c.at+3*p.stride >= p.total):
		if epoch.at < p.epoch {
			return max(0, p.offset-p.total+c.at), 0, false
		}
		return p.offset + c.at, 0, false
	case back, r.epoch.name != nil && epoch.at < p.epoch, c.total != p.total && c.at == p.at && c.total > 0 && p.total > 0:
		return 0, 0, true
	case c.at == p.at:
		p.repeats = p.repeats || r.rank == noRank
	default:
		p.stride = c.at - p.at
	}
	p.at, p.total, p.epoch, p.offset = c.at, c.total, epoch.at, min(p.offset, maxStep)
	p.rewound = false
	switch withinEpoch := p.perEpoch || epoch.name != nil && (c.unnamed() && (!r.bar || r.epoch.name != nil) || epoch.total > 0); {
	case !withinEpoch:
		planned = c.total
	case c.unnamed() || p.perEpoch:
		planned = min(epoch.total, 1<<20) * c.total
	}
	step = p.offset + c.at
	if planned < step {
		planned = 0
	}
	return step, planned, false
}

// wraps reports whether the counter is one of batches that has run to its end and begun again.
func (p *position) wraps(c count) bool {
	batches := c.unnamed() && c.name.role != roleEpoch && c.name.role != roleTurn
	return batches && c.total == p.total && p.total > 0 && p.at+2*p.stride >= p.total && c.at <= p.total/2
}

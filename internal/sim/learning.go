package sim

import (
	"cmp"
	"math"
)

// learning is the course of a job's loss and gradient.
type learning struct {
	first, floor, halfway float64
	// trend is the loss without its noise, and best the lowest that it has been.
	trend, best float64
	// noise and normNoise are the deviations of the logarithms from one record to the next.
	noise, normNoise float64
	norm, drift      float64
	// epoch and swing are periods, in records.
	epoch, swing                     int
	negative, nearZero, fp16, warmUp bool
	// The latest record's values. rival is the loss of a GAN's discriminator, and lead the logarithm of how far it is ahead.
	loss, gradNorm, rival, lead float64
	skipped                     bool

	// The faults: shares by which the loss has jumped and has crept up, the creep of each record,
	// and the factor by which the norm is off, if badNorm.
	jump, crept, creep        float64
	diverged, zeroed, badNorm bool
	normFactor                float64
}

// newLearning follows real logs: a loss differs by about 1% from record to record with large batches
// and by up to 30% with small ones, and a gradient norm by 5% to 20%, with rare spikes of several times.
func (c *Cluster) newLearning() learning {
	l := learning{
		floor: c.logUniform(0.3, 3), halfway: c.logUniform(15, 400), noise: c.logUniform(0.006, 0.03),
		norm: c.logUniform(0.2, 5), normNoise: c.logUniform(0.05, 0.25),
	}
	l.first = l.floor * c.between(1.5, 5)
	switch {
	case c.quirk("noisy small batches", 0.2):
		l.noise = c.logUniform(0.08, 0.28)
	case c.quirk("negative loss", 0.05):
		l.negative = true
	case c.quirk("oscillating loss", 0.05):
		l.swing = 12 + c.IntN(60)
	case c.quirk("loss near zero", 0.1):
		l.nearZero, l.floor, l.noise, l.halfway = true, c.logUniform(1e-4, 1e-2), c.between(0.3, 1), c.logUniform(10, 60)
	case c.quirk("plateau", 0.1):
		l.first = l.floor * 1.05
	}
	if c.quirk("epoch boundaries", 0.3) {
		l.epoch = 80 + c.IntN(400)
	}
	l.fp16, l.warmUp = c.quirk("fp16 overflows", 0.25), c.quirk("loss rises in warm-up", 0.15)
	return l
}

// hard reports whether the loss is one in which a rise is hard to see: noisy, swinging or near zero.
func (l *learning) hard() bool { return l.noise > 0.05 || l.swing > 0 }

// scale turns a rise that is drawn into a share of the loss. One that is near zero rises by a share of where it began.
func (l *learning) scale() float64 { return max(1, l.first/5/l.trend) }

// learn works out the values of the job's latest record.
func (c *Cluster) learn(j *job) {
	l, n := &j.learning, float64(j.record)
	l.drift = 0.9*l.drift + 0.15*l.noise*c.NormFloat64()
	l.crept += l.creep
	left := 1 / (1 + n/l.halfway)
	if l.nearZero {
		left = math.Exp2(-n / l.halfway)
	}
	l.trend = (l.floor + (l.first-l.floor)*left) * (1 + l.crept)
	l.best = min(cmp.Or(l.best, l.trend), l.trend)
	loss := l.trend * math.Exp(l.drift+l.noise*c.heavyTailed()) * (1 + l.jump)
	if l.epoch > 0 {
		// The loss drops when the data comes round again, and climbs back through the epoch.
		loss *= 1 + 0.06*float64(j.record%l.epoch)/float64(l.epoch)
	}
	if l.swing > 0 {
		loss *= 1 + 0.3*math.Sin(2*math.Pi*n/float64(l.swing))
	}
	if l.warmUp && n < 30 {
		loss *= 1 + 0.12*math.Sin(math.Pi*n/30)
	}
	switch {
	case j.work == duels:
		// The discriminator slowly gains the upper hand, and either may lead for a while.
		l.lead = 0.97*l.lead + 0.12*c.NormFloat64()
		advantage := math.Exp(l.lead + n/float64(j.records))
		loss, l.rival = 2*advantage*math.Exp(0.3*c.heavyTailed()), math.Exp(0.4*c.heavyTailed())/advantage
	case l.negative:
		loss -= 0.8 * l.first
	}
	norm := l.norm * (1 + 8/(1+n)) * math.Exp(l.normNoise*c.heavyTailed()) * (1 + min(l.jump, 4))
	if c.quirk("one bad batch", 0.001) {
		loss, norm = loss+math.Abs(loss)*c.between(0.1, 1), norm*c.logUniform(2, 30)
	}
	l.skipped = false
	switch {
	case l.diverged:
		loss, norm, l.rival = math.NaN(), math.NaN(), math.NaN()
	case l.zeroed:
		loss, norm = 0, math.NaN()
	case l.badNorm:
		norm *= l.normFactor
	case l.fp16 && j.learns() && (j.record <= 6 || c.chance(0.004)):
		// The loss scaler starts too high, and skips steps until it has come down.
		norm, l.skipped = math.Inf(1), true
		if j.record <= 6 && j.style == withSDK {
			loss = math.NaN()
		}
	}
	l.loss, l.gradNorm = loss, norm
}

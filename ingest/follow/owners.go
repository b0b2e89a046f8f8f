package follow

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/asuser"
	"github.com/jobwatch-hpc/jobwatch/internal/budget"
)

const (
	// idleChild is how long a child outlives its user's last job.
	idleChild = time.Minute
	// retryAfter spaces out the look-ups of a user that fail.
	retryAfter = 30 * time.Second
)

// readers get requests answered with the rights of a job's owner.
type readers interface {
	read(job Job, q request, now time.Time) (answer, error)
	budgets() *budget.Ledger
	// retire ends what has been idle.
	retire(now time.Time)
	close()
}

// owners keeps a child for each user with a running job.
type owners struct {
	mu     sync.Mutex
	byName map[string]*owner
	closed bool
	ledger budget.Ledger
}

type owner struct {
	// used is guarded by the lock of owners.
	used time.Time

	mu  sync.Mutex
	uid int
	// child is nil when this process reads the files itself.
	child   *child
	ready   bool
	err     error
	tried   time.Time
	retired bool
}

func newOwners() *owners { return &owners{byName: map[string]*owner{}} }

func (o *owners) budgets() *budget.Ledger { return &o.ledger }

func (o *owners) read(job Job, q request, now time.Time) (answer, error) {
	name := job.tenant()
	o.mu.Lock()
	who := cmp.Or(o.byName[name], &owner{retired: o.closed})
	o.byName[name], who.used = who, now
	o.mu.Unlock()

	uid, child, err := who.prepare(name, job.UID, now)
	if err != nil {
		return answer{}, err
	}
	q.UID = uid
	if child == nil {
		return serve(q), nil
	}
	return child.read(q)
}

func (w *owner) prepare(name string, uid *int, now time.Time) (int, *child, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.retired {
		return 0, nil, errChildEnded
	}
	if w.ready && (w.child == nil || !w.child.ended()) || w.err != nil && now.Sub(w.tried) < retryAfter {
		return w.uid, w.child, w.err
	}
	w.tried, w.child = now, nil
	who, err := asuser.Credential(name, uid)
	if err == nil {
		w.uid = int(who.Uid)
		if w.uid != os.Geteuid() {
			// Without the right to become the user, what remains is the check that they own the file.
			if w.child, err = startChild(who); errors.Is(err, syscall.EPERM) || errors.Is(err, syscall.EINVAL) {
				err = nil
			} else if err != nil {
				err = fmt.Errorf("cannot start a process as user %s: %w", name, err)
			}
		}
	}
	w.ready, w.err = err == nil, err
	return w.uid, w.child, err
}

func (w *owner) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.retired = true
	if w.child != nil {
		w.child.stop()
	}
}

func (o *owners) retire(now time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for name, who := range o.byName {
		if now.Sub(who.used) > idleChild {
			delete(o.byName, name)
			go who.stop() // it may be waiting for a look-up
		}
	}
}

func (o *owners) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	for _, who := range o.byName {
		who.stop()
	}
}

package follow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// idleChild is how long a child outlives its user's last job.
	idleChild = time.Minute
	// retryAfter spaces out the look-ups of a user that fail.
	retryAfter = 30 * time.Second
	// noGroup is for a user that only the scheduler knows.
	noGroup = 65534
)

// readers get requests answered with the rights of a job's owner.
type readers interface {
	read(job Job, q request, now time.Time) (answer, error)
	// retire ends what has been idle.
	retire(now time.Time)
	close()
}

// owners keeps a child for each user with a running job.
type owners struct {
	mu     sync.Mutex
	byName map[string]*owner
	closed bool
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

func (o *owners) read(job Job, q request, now time.Time) (answer, error) {
	name := job.User
	if job.UID != nil {
		name = strconv.Itoa(*job.UID)
	}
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
	who, err := credential(name, uid)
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

// credential finds a user's ids. It asks id(1), because a static binary cannot see LDAP or SSSD by itself.
func credential(name string, uid *int) (*syscall.Credential, error) {
	if name == "" || uid != nil && (*uid < 0 || int64(*uid) >= 1<<32-1) {
		return nil, errors.New("the scheduler does not say whose job it is")
	}
	if uid != nil && *uid == os.Geteuid() {
		return &syscall.Credential{Uid: uint32(*uid)}, nil
	}
	ids, groups := runID("-u", name), runID("-G", name)
	if len(ids) == 0 || len(groups) == 0 {
		ids, groups = lookUp(name)
	}
	if uid != nil && (len(ids) == 0 || ids[0] != uint32(*uid)) {
		ids, groups = []uint32{uint32(*uid)}, nil
	}
	if len(ids) == 0 {
		return nil, fmt.Errorf("this host does not know the user %.64q", name)
	}
	if len(groups) == 0 {
		groups = []uint32{noGroup}
	}
	return &syscall.Credential{Uid: ids[0], Gid: groups[0], Groups: groups}, nil
}

func runID(flag, name string) []uint32 {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	// id fails for a group without a name, and has still printed them all.
	output, _ := exec.CommandContext(ctx, "id", flag, "--", name).Output()
	return parseIDs(strings.Fields(string(output)))
}

// lookUp reads /etc/passwd, for a container that has no id.
func lookUp(name string) (ids, groups []uint32) {
	found, err := user.Lookup(name)
	if err != nil {
		if found, err = user.LookupId(name); err != nil {
			return nil, nil
		}
	}
	others, _ := found.GroupIds()
	return parseIDs([]string{found.Uid}), parseIDs(append([]string{found.Gid}, others...))
}

func parseIDs(words []string) (ids []uint32) {
	for _, word := range words {
		if id, err := strconv.ParseUint(word, 10, 32); err == nil {
			ids = append(ids, uint32(id))
		}
	}
	return ids
}

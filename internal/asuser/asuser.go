// Package asuser starts a program with another user's rights.
package asuser

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// noGroup is for a user that only the scheduler knows.
const noGroup = 65534

// Credential finds a user's ids. It asks id(1), because a static binary cannot see LDAP or SSSD by itself.
func Credential(name string, uid *int) (*syscall.Credential, error) {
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

package socket

import (
	"context"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"time"
)

// UserName returns the name of a uid, or the number itself when it has none.
func UserName(ctx context.Context, uid int) string {
	number := strconv.Itoa(uid)
	if found, err := user.LookupId(number); err == nil {
		return found.Username
	}
	// A static binary reads only /etc/passwd, and a cluster's users are in LDAP.
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	entry, err := exec.CommandContext(ctx, "getent", "passwd", number).Output()
	if name, _, ok := strings.Cut(string(entry), ":"); err == nil && ok {
		return name
	}
	return number
}

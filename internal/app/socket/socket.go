// Package socket serves HTTP on a Unix socket, where the kernel says which user is calling.
package socket

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Where the SDKs and the commands look for the socket.
const (
	DefaultPath = "/run/jobwatch/agent.sock"
	PathVar     = "JOBWATCH_SOCKET"
)

// Listen opens a socket that every user may call. It replaces one that a dead process left behind.
func Listen(path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if conn, err := net.DialTimeout("unix", path, time.Second); err == nil {
			conn.Close()
			return nil, fmt.Errorf("another process is serving %s", path)
		}
		os.Remove(path)
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o666); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// Peer is the user who opened a connection.
type Peer struct {
	UID  int
	User string
}

type peerKey struct{}

// Serve answers requests until ctx ends, and then closes the listener.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    16 << 10,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			uid, err := peerUID(conn)
			return context.WithValue(ctx, peerKey{}, sync.OnceValues(func() (Peer, error) {
				if err != nil {
					return Peer{}, fmt.Errorf("the caller's uid is unknown: %w", err)
				}
				return Peer{UID: uid, User: UserName(ctx, uid)}, nil
			}))
		},
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// PeerOf returns the caller of a request that Serve took.
func PeerOf(ctx context.Context) (Peer, error) {
	peer, ok := ctx.Value(peerKey{}).(func() (Peer, error))
	if !ok {
		return Peer{}, errors.New("the request did not come through a socket")
	}
	return peer()
}

func peerUID(conn net.Conn) (uid int, err error) {
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		return 0, errors.New("not a Unix socket")
	}
	raw, err := unixConn.SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(fd uintptr) { uid, err = uidOf(int(fd)) })
	return uid, errors.Join(controlErr, err)
}

// Transport sends every request to the socket, whatever its address.
func Transport(path string) *http.Transport {
	return &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", path)
	}}
}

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

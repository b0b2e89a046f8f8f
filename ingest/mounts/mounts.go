// Package mounts reads the mount table, without ever touching a file system that could hang.
package mounts

import (
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Mount is one line of mountinfo.
type Mount struct {
	// ID is the superblock's device number, which bind mounts share.
	ID       string
	Point    string
	Type     string
	Source   string
	ReadOnly bool
}

var (
	networkTypes = strings.Fields(`nfs nfs4 lustre gpfs beegfs ceph wekafs panfs pvfs2 cifs smb3
		fuse.glusterfs fuse.ceph-fuse fuse.juicefs fuse.daos fuse.quobyte`)
	diskTypes   = strings.Fields("ext2 ext3 ext4 xfs btrfs zfs f2fs")
	memoryTypes = strings.Fields("tmpfs ramfs rootfs overlay")
	octalEscape = regexp.MustCompile(`\\[0-3][0-7]{2}`)
)

// Network reports whether the mount is a client of a shared file system.
func (m Mount) Network() bool {
	// A Lustre server mounts its disks with the same type.
	return slices.Contains(networkTypes, m.Type) && (m.Type != "lustre" || strings.Contains(m.Source, ":/"))
}

// Disk reports whether the mount is a node's own disk.
func (m Mount) Disk() bool { return slices.Contains(diskTypes, m.Type) }

// Local reports whether the mount needs no server.
func (m Mount) Local() bool { return m.Disk() || slices.Contains(memoryTypes, m.Type) }

// Device is the name under which the file system's own counters go.
func (m Mount) Device() string {
	switch m.Type {
	case "lustre":
		if _, fileset, ok := strings.Cut(m.Source, ":/"); ok {
			name, _, _ := strings.Cut(fileset, "/")
			return name
		}
	case "gpfs":
		return m.Source[strings.LastIndexAny(m.Source, "/:")+1:]
	}
	return m.Point
}

// Table is the mounts that can be reached, in the kernel's order.
type Table []Mount

// Read reads a mountinfo file.
func Read(file string) (Table, error) {
	content, err := os.ReadFile(file)
	var table Table
	positions := map[string]int{}
	for line := range strings.Lines(string(content)) {
		before, after, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " - ")
		left, right := strings.Fields(before), strings.Split(after, " ")
		if len(left) < 6 || len(right) < 3 {
			continue
		}
		m := Mount{
			ID: left[2], Point: Unescape(left[4]), Type: right[0], Source: Unescape(right[1]),
			ReadOnly: slices.Contains(strings.Split(left[5]+","+right[2], ","), "ro"),
		}
		if i, hides := positions[m.Point]; hides {
			table[i] = m
			continue
		}
		positions[m.Point], table = len(table), append(table, m)
	}
	return table, err
}

// Holding returns the innermost mount that a clean, absolute path lies in.
func (t Table) Holding(name string) Mount {
	var found Mount
	for _, m := range t {
		rest, ok := strings.CutPrefix(name, m.Point)
		if ok && (rest == "" || rest[0] == '/' || m.Point == "/") && len(m.Point) > len(found.Point) {
			found = m
		}
	}
	return found
}

// Resolve follows the symbolic links in a path for as long as they are on local file systems.
func (t Table) Resolve(name string) string {
	const maxLinks = 16
	done, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(done, rest[0])
		rest = rest[1:]
		if links < maxLinks && t.Holding(next).Local() {
			if target, err := os.Readlink(next); err == nil {
				links++
				rest = append(strings.Split(target, "/"), rest...)
				if path.IsAbs(target) {
					done = "/"
				}
				continue
			}
		}
		done = next
	}
	return done
}

// Unescape undoes the kernel's escapes in a path, such as \040 for a space.
func Unescape(name string) string {
	return octalEscape.ReplaceAllStringFunc(name, func(escape string) string {
		code, _ := strconv.ParseUint(escape[1:], 8, 8)
		return string([]byte{byte(code)})
	})
}

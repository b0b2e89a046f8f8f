package fsprobe

import (
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/ingest/mounts"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const twoMounts = "1 0 0:1 / /dead rw - nfs4 a:/x rw\n2 0 0:2 / /well rw - nfs4 b:/x rw\n"

func sourceOf(t *testing.T, s Settings, mountinfo string) *Source {
	return New(s, ingest.Host{Proc: ingesttest.Folder(t, map[string]string{"self/mountinfo": mountinfo})})
}

func shared(point, seconds string) string {
	return point + " fs_local=0 fs_probe_seconds=" + seconds + " fs_read_only=0"
}

func TestAHungMountHasOneProbeWhoseAgeIsTheSignal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, revived := sourceOf(t, Settings{}, twoMounts), make(chan struct{})
		var started atomic.Int32
		source.measure = func(target target) (event.Values, error) {
			if target.Point == "/dead" {
				started.Add(1)
				<-revived
			}
			return nil, nil
		}
		for _, age := range []string{"1", "11", "21"} {
			ingesttest.Want(t, ingesttest.Poll(t, source, time.Now()), shared("/dead", age), shared("/well", "0"))
			time.Sleep(10 * time.Second)
		}
		if started.Load() != 1 {
			t.Errorf("%d probes were started", started.Load())
		}
		close(revived)
		synctest.Wait()
		ingesttest.Want(t, ingesttest.Poll(t, source, time.Now()), shared("/dead", "0"), shared("/well", "0"))
	})
}

func TestSlowAndFailingMounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := sourceOf(t, Settings{}, twoMounts)
		source.measure = func(target target) (event.Values, error) {
			if target.Point == "/dead" {
				return nil, syscall.ESTALE
			}
			time.Sleep(5 * time.Second)
			return nil, nil
		}
		for _, want := range [][2]string{{"1", "1"}, {"11", "5"}} {
			ingesttest.Want(t, ingesttest.Poll(t, source, time.Now()), "!probing /dead", shared("/dead", want[0]), shared("/well", want[1]))
			time.Sleep(9 * time.Second)
		}
	})
}

func TestEachFileSystemIsProbedOnceUnderItsCountersName(t *testing.T) {
	link := filepath.Join(t.TempDir(), "link")
	if err := os.Symlink("/bucket/data", link); err != nil {
		t.Fatal(err)
	}
	source := sourceOf(t, Settings{Paths: []string{link}, Ignore: []string{"/skip/*"}}, `1 0 8:1 / / rw - ext4 /dev/sda1 rw
2 1 8:1 /usr /usr ro - ext4 /dev/sda1 rw
3 1 0:3 / /lus rw shared:1 - lustre 10.0.0.1@o2ib:10.0.0.2@o2ib:/scratch/set rw
4 1 0:4 / /gpfs/p rw - gpfs remote:project rw
5 1 0:5 / /home rw - autofs auto.home rw
6 5 0:6 / /home/u1 rw - nfs a:/u1 rw
7 1 0:7 / /my\040data rw - autofs systemd-1 rw
8 7 0:8 / /my\040data ro - nfs4 a:/d ro
9 1 0:9 / /skip/a rw - nfs4 a:/s rw
10 1 7:0 / /image ro - squashfs /dev/loop0 ro
11 1 0:11 / /bucket rw - fuse.s3fs s3fs rw
12 1 8:2 / /ost0 ro - lustre /dev/sdb ro
`)
	table, err := mounts.Read(source.mountinfo)
	var got []string
	for _, target := range source.settings.targets(table) {
		got = append(got, target.Device()+" "+target.folder)
	}
	want := []string{"/bucket /bucket/data", "/ /", "scratch /lus", "project /gpfs/p", "/my data /my data"}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestTheRealProbeWritesNothing(t *testing.T) {
	dir := t.TempDir()
	space, err := measure(target{folder: dir, timed: true})
	left, _ := os.ReadDir(dir)
	if size, _ := space.Get(event.FSSize); err != nil || size == 0 || len(left) > 0 {
		t.Errorf("got %v, %v, and left %v", space, err, left)
	}
	if _, err := measure(target{folder: filepath.Join(dir, "missing"), timed: true}); err == nil {
		t.Error("a missing folder answered")
	}
}

//go:build kernel

package kernel

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// patience is how long anything may take in a guest. It allows for a busy host.
const patience = 10 * time.Minute

// notNeeded would double the time of a boot, by loading drivers for all that qemu emulates.
const notNeeded = " systemd.mask=systemd-udevd.service systemd.mask=systemd-udev-trigger.service systemd.mask=systemd-logind.service"

// guest is a running copy of the image that image.sh builds. Nothing that it writes is kept.
type guest struct {
	name string
	// console is the file of the kernel's messages.
	console        string
	shell, monitor *os.File
	answers        *bufio.Reader
}

// boot starts a guest, with the disk payload as /dev/vdb. Its one interface is plugged into cable, and reaches nothing else.
func boot(t *testing.T, name string, number int, payload string, cable *os.File) *guest {
	shell, shellsEnd := socketPair(t)
	monitor, monitorsEnd := socketPair(t)
	g := &guest{name: name, console: filepath.Join(t.TempDir(), "console"), shell: shell, monitor: monitor, answers: bufio.NewReader(shell)}
	qemu := exec.Command("qemu-system-x86_64", "-accel", "tcg", "-m", "1536", "-nodefaults", "-display", "none", "-no-reboot",
		// While the guest computes, its clock goes by the instructions that it has run. A busy host then slows it without making it miss deadlines.
		"-icount", "shift=1,sleep=on",
		"-kernel", inLab("vm/kernel"), "-initrd", inLab("vm/initrd"),
		"-append", "root=/dev/vda rw console=ttyS0 quiet mitigations=off net.ifnames=0 systemd.hostname="+name+notNeeded,
		"-drive", "if=virtio,format=raw,snapshot=on,file="+inLab("vm/disk"), "-drive", "if=virtio,format=raw,snapshot=on,file="+payload,
		"-serial", "file:"+g.console, "-chardev", "socket,id=shell,fd=3", "-serial", "chardev:shell",
		"-chardev", "socket,id=monitor,fd=4", "-mon", "monitor",
		"-netdev", "socket,id=cable,fd=5", "-device", fmt.Sprintf("virtio-net-pci,id=port,netdev=cable,speed=25000,duplex=full,mac=52:54:00:00:00:%02x", number))
	qemu.ExtraFiles, qemu.Stderr = []*os.File{shellsEnd, monitorsEnd, cable}, os.Stderr
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, qemu.Start())
	t.Cleanup(func() {
		_ = qemu.Process.Kill()
		_ = qemu.Wait()
	})
	// With these closed, a guest that dies ends the wait for its answer.
	shellsEnd.Close()
	monitorsEnd.Close()
	return g
}

func socketPair(t *testing.T) (a, b *os.File) {
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	must(t, err)
	a, b = os.NewFile(uintptr(ends[0]), "socket"), os.NewFile(uintptr(ends[1]), "socket")
	t.Cleanup(func() { a.Close(); b.Close() })
	return a, b
}

// answer waits for the next line from the guest's shell. The first says that the guest has booted.
func (g *guest) answer(t *testing.T, to string) string {
	t.Helper()
	must(t, g.shell.SetReadDeadline(time.Now().Add(patience)))
	line, err := g.answers.ReadString('\n')
	if err != nil {
		console, _ := os.ReadFile(g.console)
		t.Fatalf("%s did not answer to %s: %v\n%s", g.name, to, err, console)
	}
	return strings.TrimSuffix(line, "\n")
}

// try runs a bash script as root, and returns all that it printed and whether every command succeeded.
func (g *guest) try(t *testing.T, script string) (string, bool) {
	t.Helper()
	_, err := fmt.Fprintln(g.shell, base64.StdEncoding.EncodeToString([]byte(script)))
	must(t, err)
	status, encoded, _ := strings.Cut(g.answer(t, script), " ")
	output, err := base64.StdEncoding.DecodeString(encoded)
	must(t, err)
	return strings.TrimSpace(string(output)), status == "0"
}

// sh runs a script that must succeed.
func (g *guest) sh(t *testing.T, script string) string {
	t.Helper()
	output, ok := g.try(t, script)
	if !ok {
		t.Fatalf("on %s: %s\n%s", g.name, script, output)
	}
	return output
}

// await runs a script again until it succeeds.
func (g *guest) await(t *testing.T, script string) (output string) {
	t.Helper()
	await(t, script, func() (_ string, ok bool) {
		output, ok = g.try(t, script)
		return output, ok
	})
	return output
}

// setCable plugs the guest's cable in, or pulls it.
func (g *guest) setCable(t *testing.T, plugged bool) {
	t.Helper()
	_, err := fmt.Fprintln(g.monitor, "set_link port", map[bool]string{true: "on", false: "off"}[plugged])
	must(t, err)
}

// await asks until done holds. If it never does, the test fails with what done saw last.
func await(t *testing.T, what string, done func() (seen string, ok bool)) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(6 * time.Second) {
		seen, ok := done()
		if ok {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s:\n%s", what, seen)
		}
	}
}

func inLab(name string) string { return filepath.Join(os.Getenv("JOBWATCH_LAB"), name) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

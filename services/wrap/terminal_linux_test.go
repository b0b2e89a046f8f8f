package wrap

import (
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

// TestMain lets a shell start this binary as it would start jobwatch run.
func TestMain(m *testing.M) {
	if os.Getenv("WRAP_ARGUMENTS") == "" {
		os.Exit(m.Run())
	}
	s, err := settings.Read(strings.NewReader(apitest.Quiet), "test.yaml")
	if err != nil {
		panic(err)
	}
	status, _ := Run(context.Background(), Options{Command: os.Args[1:], Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Settings: s, Log: zap.NewNop()})
	os.Exit(status)
}

// window is a real terminal, 100 columns wide, with an interactive shell in it.
type window struct {
	t      *testing.T
	master *os.File
	shown  screen
	read   int
	dir    string
}

// openWindow saves script as the file job. The shell leaves the modes alone at its prompt.
func openWindow(t *testing.T, script string) *window {
	t.Parallel()
	self, err := os.Executable()
	apitest.Must(t, err)
	w := &window{t: t, dir: t.TempDir()}
	apitest.Must(t, os.WriteFile(filepath.Join(w.dir, "job"), []byte(script), 0o600))
	apitest.Must(t, os.Symlink(self, filepath.Join(w.dir, "run")))
	sh := exec.Command("bash", "--norc", "--noediting", "-i")
	sh.Dir, sh.Env = w.dir, []string{"PATH=" + w.dir + ":" + os.Getenv("PATH"), "PS1=ready> ", "TERM=xterm", "HISTFILE=", "WRAP_ARGUMENTS=1"}
	master, err := pty.StartWithSize(sh, &pty.Winsize{Rows: 30, Cols: 100})
	apitest.Must(t, err)
	defer master.Close()
	w.master, err = withDeadlines(master)
	apitest.Must(t, err)
	go func() { _, _ = io.Copy(struct{ io.Writer }{&w.shown}, w.master) }()
	t.Cleanup(func() {
		w.master.Close()
		_ = sh.Wait()
	})
	w.expect("ready> ")
	return w
}

// expect waits for text, and returns what was shown before it.
func (w *window) expect(text string) string {
	w.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		w.shown.mu.Lock()
		fresh := w.shown.String()[w.read:]
		w.shown.mu.Unlock()
		if before, _, found := strings.Cut(fresh, text); found {
			w.read += len(before) + len(text)
			return before
		}
		if time.Now().After(deadline) {
			w.t.Fatalf("want %q, but the terminal shows %q", text, fresh)
		}
	}
}

// press types keys, and waits for each of the answers in turn.
func (w *window) press(keys string, answers ...string) {
	w.t.Helper()
	_, err := w.master.WriteString(keys)
	apitest.Must(w.t, err)
	for _, answer := range answers {
		w.expect(answer)
	}
}

func (w *window) resize(columns uint16) {
	withDescriptor(w.master, func(fd int) {
		apitest.Must(w.t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 30, Col: columns}))
	})
}

func TestOnlyStreamsThatWereTerminalsAreTerminals(t *testing.T) {
	w := openWindow(t, `for fd in 0 1 2; do [ -t $fd ] && is=$is$fd; done; echo "out $is"; echo "err $is" >/dev/stderr`)
	w.press("run sh job\n", "\nout 012\r\nerr 012\r\nready> ")
	w.press("run sh job >out\n", "out\r\nerr 02\r\nready> ")
	w.press("run sh job 2>err\n", "err\r\nout 01\r\nready> ")
	w.press("run sh job | cat >piped\n", "piped\r\nerr 02\r\nready> ")
	w.press("echo typed | run sh -c 'tr a-z A-Z; . ./job'\n", "\nTYPED\r\nout 12\r\nerr 12\r\nready> ")
	for name, want := range map[string]string{"out": "out 02\n", "err": "err 01\n", "piped": "out 02\n"} {
		if got, err := os.ReadFile(filepath.Join(w.dir, name)); string(got) != want {
			t.Errorf("%s holds %q, %v", name, got, err)
		}
	}
}

func TestResizeReachesTheCommandsChildren(t *testing.T) {
	w := openWindow(t, `trap 'stty size <&1' WINCH; stty size <&1; while [ -e job ]; do sleep 0.05; done`)
	w.press("run sh -c 'sh job; true'\n", "30 100\r\n")
	w.resize(61)
	w.expect("30 61\r\n")
	// A hang-up need not reach the job, which therefore ends when its file goes, as it also does after a failure.
	apitest.Must(t, os.Remove(filepath.Join(w.dir, "job")))
	w.expect("ready> ")
}

func TestCtrlCArrivesOnceAndStatusesStay(t *testing.T) {
	w := openWindow(t, `trap 'n=$((n+1))' INT; echo waiting; until [ "$n" ]; do sleep 0.05; done; sleep 1; exit $((40+n))`)
	w.press("run sh job\n", "waiting")
	w.press("\x03", "ready> ")
	w.press("echo status $?\n", "status 41\r\nready> ")
	w.press("run sh -c 'echo $((6*7)); exec sleep 60'\n", "42\r\n")
	w.press("\x03", "ready> ")
	w.press("echo status $?\n", "status 130")
}

// The job sets its modes through its output, as curses does, and so gets a key with no Enter.
func TestCtrlZAndFgKeepKeysModesAndSize(t *testing.T) {
	w := openWindow(t, `stty -icanon -echo <&1; echo "pid $$."; key=$(head -c1); echo "got $key in $(stty size <&2)"; exit 3`)
	w.press("run sh job\n", "pid ")
	pid := w.expect(".")
	w.press("\x1a", "Stopped", "ready> ")
	w.press("until grep -q 'T (stopped)' /proc/"+pid+"/status; do sleep 0.05; done\n", "ready> ")
	w.resize(72)
	w.press("fg\n", "run sh job")
	w.press("q", "got q in 30 72", "ready> ")
	w.press("echo status $?\n", "status 3")
}

func TestKeysReachAProgramThatReadsItsOutputAndOtherwiseWait(t *testing.T) {
	w := openWindow(t, `stty -icanon -echo <&2; echo paging; echo "got $(head -c1 <&2)"; sleep 1; echo "then $(head -c1)"`)
	w.press("run sh job\n", "paging")
	w.press("q", "got q")
	w.press("z", "then z")
}

func TestModesAreRestoredHoweverTheCommandEnds(t *testing.T) {
	w := openWindow(t, `stty raw -echo; stty -icanon <&1; echo changed; eval "$1"`)
	before := *modesOf(w.master)
	for end, status := range map[string]string{"exit 0": "0", "kill -KILL $$": "137", "kill -TERM $PPID; exec sleep 60": "143"} {
		w.press("run sh job '"+end+"'; echo status $?\n", "changed", "status "+status+"\r\nready> ")
		if after := *modesOf(w.master); after != before {
			t.Errorf("%s left %+v, want %+v", end, after, before)
		}
	}
}

func TestBackgroundJobIsNotStoppedAndTakesNoKeys(t *testing.T) {
	w := openWindow(t, `stty -echo <&1; echo working; sleep 0.3; exit 5`)
	w.press("run sh job & wait $!; echo status $?\necho $((6*7))\n", "working", "status 5", "42\r\n")
}

func TestChildLeftBehindNeitherHoldsTheExitNorIsHungUp(t *testing.T) {
	w := openWindow(t, `(for i in $(seq 600); do [ -e go ] && break; sleep 0.1; done; mv go survived) & seq 20000`)
	w.press("run sh job; echo status $?\n", "\n19999\r\n20000\r\nstatus 0")
	w.press("touch go; until [ -e survived ]; do sleep 0.05; done; echo $((6*7))\n", "42\r\n")
}

func TestColouredErrorIsReadAndItsAlertLeavesTheBarAlone(t *testing.T) {
	w := openWindow(t, `printf '\033[1;35mtorch.OutOfMemoryError\033[0m: \033[35mCUDA out of memory.\033[0m\n\r 40%%'; exit 1`)
	w.press("run sh job\n", "\r 40%\r\njobwatch: [", "ran out of GPU memory")
}

func TestMessageReturnsTheCarriageOnARawTerminal(t *testing.T) {
	master, slave, err := pty.Open()
	apitest.Must(t, err)
	defer master.Close()
	modes := modesOf(slave)
	modes.Oflag &^= unix.OPOST
	setModes(slave, *modes)
	_, err = io.WriteString(messages{&console{to: slave, midLine: true}}, "one\ntwo\n")
	apitest.Must(t, err)
	slave.Close()
	if got, _ := io.ReadAll(master); string(got) != "\r\none\r\ntwo\r\n" {
		t.Errorf("got %q", got)
	}
}

// lateWriter is a terminal that takes nothing until the wait for stragglers is over.
type lateWriter struct{ shown screen }

func (w *lateWriter) Write(p []byte) (int, error) {
	if w.shown.Len() == 0 {
		time.Sleep(stragglerWait * 3 / 2)
	}
	return w.shown.Write(p)
}

func TestSlowTerminalLosesNoLastWords(t *testing.T) {
	master, slave, err := pty.Open()
	apitest.Must(t, err)
	defer master.Close()
	defer slave.Close()
	p, err := openPipe(slave)
	apitest.Must(t, err)
	var to lateWriter
	discard, reader := io.Pipe()
	discard.Close()
	p.to, p.reader = &to, reader
	written, err := p.write.WriteString(strings.Repeat("x", 10_000))
	apitest.Must(t, err)
	outputs := taps{pipes: []pipe{p}}
	outputs.start()
	outputs.finish()
	if to.shown.Len() != written {
		t.Errorf("%d of %d bytes arrived", to.shown.Len(), written)
	}
}

package bus

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const inventoryFile = "inventory.json"

// inventory is what the embedded server held a moment before it stopped. The next start compares the files with it.
type inventory struct {
	Taken time.Time `json:"taken"`
	// Closed says that the server stopped in order, and changed no file afterwards.
	Closed bool `json:"closed,omitempty"`
	// Run tells one start of the server from another, and Boot one start of the machine.
	Run     string           `json:"run"`
	Boot    string           `json:"boot"`
	Streams map[string]stock `json:"streams"`
}

// stock is what one stream held.
type stock struct {
	// Entries counts a bucket's subjects, or another stream's messages.
	Entries   uint64        `json:"entries"`
	Bytes     uint64        `json:"bytes"`
	First     uint64        `json:"first"`
	Last      uint64        `json:"last"`
	FirstTime time.Time     `json:"first_time"`
	LastTime  time.Time     `json:"last_time"`
	MaxAge    time.Duration `json:"max_age,omitempty"`
	MaxBytes  int64         `json:"max_bytes,omitempty"`
	Relaxed   bool          `json:"relaxed,omitempty"`
	// Blocks has each file's size, by its number.
	Blocks map[int]int64 `json:"blocks"`
}

func streamsDir(dir string) string {
	return filepath.Join(dir, server.JetStreamStoreDir, server.DEFAULT_GLOBAL_ACCOUNT, "streams")
}

func blockPath(dir, stream string, number int) string {
	return filepath.Join(streamsDir(dir), stream, "msgs", strconv.Itoa(number)+".blk")
}

func listBlocks(dir, stream string) (map[int]int64, error) {
	files, err := os.ReadDir(filepath.Dir(blockPath(dir, stream, 0)))
	sizes := make(map[int]int64, len(files))
	for _, file := range files {
		name, isBlock := strings.CutSuffix(file.Name(), ".blk")
		if number, err := strconv.Atoi(name); err == nil && isBlock {
			if info, err := file.Info(); err == nil {
				sizes[number] = info.Size()
			}
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return sizes, err
}

func isKeyed(stream string) bool { return !strings.HasPrefix(stream, streamPrefix) }

// count asks the server what it holds now.
func (e *embedded) count() map[string]stock {
	account, err := e.server.JszAccount(&server.JSzOptions{Account: server.DEFAULT_GLOBAL_ACCOUNT, Streams: true, Config: true})
	if err != nil {
		return nil
	}
	streams := map[string]stock{}
	for _, stream := range account.Streams {
		state, config := stream.State, stream.Config
		if config.Storage != server.FileStorage {
			continue
		}
		s := stock{
			Entries: state.Msgs, Bytes: state.Bytes, First: state.FirstSeq, Last: state.LastSeq, FirstTime: state.FirstTime, LastTime: state.LastTime,
			MaxAge: config.MaxAge, MaxBytes: config.MaxBytes, Relaxed: config.PersistMode == server.AsyncPersistMode,
		}
		if isKeyed(stream.Name) {
			s.Entries = uint64(state.NumSubjects)
		}
		// Listing files is the dear part. A stream of events needs none, since its numbers have no gaps.
		if before := e.counted[stream.Name]; before.Last == s.Last && before.Entries == s.Entries {
			s.Blocks = before.Blocks
		} else if isKeyed(stream.Name) {
			s.Blocks, _ = listBlocks(e.dir, stream.Name)
		}
		streams[stream.Name] = s
	}
	return streams
}

// takeStock writes the inventory of a healthy server. Relaxed streams are given as they were at the call before,
// since their latest messages may not be in the files yet.
func (e *embedded) takeStock() {
	e.stocking.Lock()
	defer e.stocking.Unlock()
	if e.closed {
		return
	}
	counted, sure := e.count(), map[string]stock{}
	for name, s := range counted {
		if before, known := e.counted[name]; !s.Relaxed {
			sure[name] = s
		} else if known {
			sure[name] = before
		}
	}
	if e.counted = counted; counted != nil {
		e.writeInventory(inventory{Streams: sure})
	}
}

// writeInventory does not sync, and ignores a failure: an older inventory promises less, and a broken one nothing.
func (e *embedded) writeInventory(v inventory) {
	v.Taken, v.Run, v.Boot = time.Now(), runOf(e.secret), e.boot
	content, _ := json.Marshal(v) // It is plain data.
	path := filepath.Join(e.dir, inventoryFile)
	if os.WriteFile(path+".new", fmt.Appendf(content, "\n%d\n", crc32.ChecksumIEEE(content)), 0o600) == nil {
		_ = os.Rename(path+".new", path)
	}
}

// readInventory gives an empty one if there is none that can be trusted.
func readInventory(dir string) (v inventory) {
	file, _ := os.ReadFile(filepath.Join(dir, inventoryFile))
	content, sum, _ := bytes.Cut(file, []byte("\n"))
	if string(sum) != fmt.Sprintln(crc32.ChecksumIEEE(content)) || json.Unmarshal(content, &v) != nil {
		return inventory{}
	}
	// A release that keeps no inventory may have had the directory since.
	if last, err := readAddress(dir); err == nil && runOf(last.Token) != v.Run {
		return inventory{}
	}
	return v
}

func runOf(secret string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(secret))) }

func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // Other systems have none.
	return strings.TrimSpace(string(id))
}

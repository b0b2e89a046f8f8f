package courier

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/channel"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
)

// ThreadStore keeps a small value for each recipient and incident. Keys are hexadecimal.
type ThreadStore interface {
	// Load returns nil for a key that was never saved.
	Load(ctx context.Context, key string) ([]byte, error)
	Save(ctx context.Context, key string, value []byte) error
}

const (
	threadVersion = 1
	storeTimeout  = 5 * time.Second
)

type storedThread struct {
	Version int            `json:"version"`
	Thread  channel.Thread `json:"thread,omitempty"`
	// Last is the id of the latest news that was sent.
	Last string `json:"last,omitempty"`
}

func threadKey(d notify.Delivery) string {
	sum := sha256.Sum256([]byte(d.Cluster + "\x00" + d.Channel + "\x00" + d.To + "\x00" + d.Thread))
	return hex.EncodeToString(sum[:16])
}

func (c *Courier) loadThread(ctx context.Context, d notify.Delivery) (storedThread, error) {
	if d.Thread == "" {
		return storedThread{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	value, err := c.threads.Load(ctx, threadKey(d))
	if err != nil {
		return storedThread{}, err
	}
	var stored storedThread
	if err := json.Unmarshal(value, &stored); err != nil || stored.Version != threadVersion {
		return storedThread{}, nil // A value that is absent or cannot be read only starts a new thread.
	}
	return stored, nil
}

func (c *Courier) saveThread(d notify.Delivery, known storedThread, thread channel.Thread) {
	if d.Thread == "" || message.Quiet(d) && maps.Equal(thread, known.Thread) {
		return
	}
	stored := storedThread{Version: threadVersion, Thread: thread, Last: d.ID}
	if message.Quiet(d) {
		stored.Last = known.Last
	}
	// The message is out, so it is recorded even while the courier closes.
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	value, _ := json.Marshal(stored) // It holds only strings.
	if err := c.threads.Save(ctx, threadKey(d), value); err != nil {
		c.log.Warn("cannot save a thread, so its next message may start another", zap.Error(err))
	}
}

type memoryThreads struct{ values sync.Map }

func (m *memoryThreads) Load(_ context.Context, key string) ([]byte, error) {
	value, _ := m.values.Load(key)
	stored, _ := value.([]byte)
	return stored, nil
}

func (m *memoryThreads) Save(_ context.Context, key string, value []byte) error {
	m.values.Store(key, value)
	return nil
}

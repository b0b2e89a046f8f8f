package bus

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobwatch-hpc/jobwatch/internal/wait"
)

// A backup is backupMagic and then records: for each stream its description, and JetStream's own
// snapshot of it in chunks. A last record shows that nothing is missing.
const backupMagic = "jobwatch backup 1\n"

// IsBackup reports whether a file that starts so is a backup.
func IsBackup(head []byte) bool { return bytes.HasPrefix(head, []byte(backupMagic)) }

// record is stored by gob, which goes by the names of its fields, so they never change.
type record struct {
	Stream []byte
	Chunk  []byte
	Sum    uint32
	Last   bool
}

func (r record) sum() uint32 {
	return crc32.Update(crc32.ChecksumIEEE(r.Stream), crc32.IEEETable, r.Chunk)
}

// streamInfo is a stream's configuration and state, which JetStream gives with a snapshot and needs to restore it.
type streamInfo struct {
	Config jetstream.StreamConfig `json:"config"`
	State  json.RawMessage        `json:"state"`
}

// transferTimeout is how long JetStream may take over one step of a backup or a restore.
const transferTimeout = 2 * time.Minute

// Backup writes all that the installation has stored, secrets included. Its servers may be running.
func Backup(ctx context.Context, o Options, w io.Writer) error {
	if _, err := os.Stat(filepath.Join(o.Dir, "jetstream")); err != nil && len(o.Settings.URLs) == 0 {
		return fmt.Errorf("%s is not a data directory of jobwatch: %w", o.Dir, err)
	}
	b, err := connect(ctx, o)
	if errors.Is(err, errLocked) {
		b, err = connectToRunning(o)
	}
	if err != nil {
		return err
	}
	defer b.Close()
	streams, err := b.durableStreams(ctx)
	if err != nil {
		return err
	}
	if _, err := io.WriteString(w, backupMagic); err != nil {
		return err
	}
	encoder := gob.NewEncoder(w)
	write := func(r record) error {
		r.Sum = r.sum()
		return encoder.Encode(r)
	}
	for _, stream := range streams {
		if err := b.backUp(ctx, stream, write); err != nil {
			return fmt.Errorf("stream %s: %w", stream, err)
		}
	}
	return write(record{Last: true})
}

// connectToRunning connects to the embedded server of the process that has the data directory.
func connectToRunning(o Options) (*Bus, error) {
	running, err := readAddress(o.Dir)
	if err != nil {
		return nil, fmt.Errorf("finding the running server: %w", err)
	}
	options := []nats.Option{nats.Token(running.Token)}
	if running.Certificate != nil {
		// The certificate is pinned, so its names and authority need no check.
		options = append(options, nats.Secure(&tls.Config{InsecureSkipVerify: true, VerifyConnection: func(c tls.ConnectionState) error {
			if !bytes.Equal(c.PeerCertificates[0].Raw, running.Certificate) {
				return errors.New("another server answers at its address")
			}
			return nil
		}}))
	}
	b := newBus(o)
	if b.conn, err = nats.Connect(running.URL, options...); err != nil {
		return nil, fmt.Errorf("reaching the running server: %w", err)
	}
	if b.js, err = jetstream.New(b.conn); err != nil {
		b.Close()
	}
	return b, err
}

// durableStreams lists jobwatch's streams, except leases and members. Snapshots come first, then events, then the buckets
// derived from them, so that restoring the backup of a running service is like recovering from a crash.
func (b *Bus) durableStreams(ctx context.Context) ([]string, error) {
	var all []string
	err := retry(ctx, func(ctx context.Context) error {
		listing := b.js.StreamNames(ctx)
		all = nil
		for name := range listing.Name() {
			all = append(all, name)
		}
		return listing.Err()
	})
	slices.Sort(all)
	var streams []string
	for _, kind := range []string{"OBJ_", "", "KV_"} {
		for _, stream := range all {
			if name, ours := strings.CutPrefix(stream, kind+streamPrefix); ours && name != leasesBucket && name != membersBucket {
				streams = append(streams, stream)
			}
		}
	}
	return streams, err
}

func (b *Bus) backUp(ctx context.Context, stream string, write func(record) error) error {
	chunks, err := b.conn.SubscribeSync(b.conn.NewInbox())
	if err != nil {
		return err
	}
	defer func() { _ = chunks.Unsubscribe() }() // It fails only on a closed connection.
	request := fmt.Appendf(nil, `{"deliver_subject":%q,"no_consumers":true}`, chunks.Subject)
	described, err := b.apiRequest(ctx, "$JS.API.STREAM.SNAPSHOT."+stream, request)
	if err != nil {
		return err
	}
	for err = write(record{Stream: described}); err == nil; {
		step, cancel := context.WithTimeout(ctx, transferTimeout)
		chunk, waitErr := chunks.NextMsgWithContext(step)
		cancel()
		if waitErr != nil {
			return waitErr
		}
		if len(chunk.Data) == 0 {
			if status := chunk.Header.Get("Status"); status != "" && status != "204" {
				return fmt.Errorf("the snapshot broke off: %s %s", status, chunk.Header.Get("Description"))
			}
			return nil
		}
		if err = write(record{Chunk: chunk.Data}); err == nil && chunk.Reply != "" {
			err = chunk.Respond(nil)
		}
	}
	return err
}

// apiRequest makes a request of JetStream that its Go client does not offer.
func (b *Bus) apiRequest(ctx context.Context, subject string, request []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	reply, err := b.conn.RequestWithContext(ctx, subject, request)
	// There is no responder while a stream elects its leader, or until the cluster knows an upload's subject.
	// The request has then had no effect, and is safe to repeat.
	for errors.Is(err, nats.ErrNoResponders) && wait.Sleep(ctx, 200*time.Millisecond) {
		reply, err = b.conn.RequestWithContext(ctx, subject, request)
	}
	if err != nil {
		return nil, err
	}
	var answer struct{ Error *jetstream.APIError }
	if json.Unmarshal(reply.Data, &answer) == nil && answer.Error != nil {
		return nil, answer.Error
	}
	return reply.Data, nil
}

// Restore loads a backup into a data directory or a NATS cluster that holds nothing of jobwatch's yet.
// If it fails, it leaves nothing behind.
func Restore(ctx context.Context, o Options, r io.Reader) error {
	magic := make([]byte, len(backupMagic))
	if _, err := io.ReadFull(r, magic); err != nil || string(magic) != backupMagic {
		return errors.New("not a backup that this version of jobwatch made")
	}
	// A store that was emptied to make way for the backup has lost nothing.
	if left, _ := os.ReadDir(streamsDir(o.Dir)); len(left) == 0 && len(o.Settings.URLs) == 0 {
		if err := removeIfThere(filepath.Join(o.Dir, inventoryFile)); err != nil {
			return err
		}
	}
	b, err := connect(ctx, o)
	if err != nil {
		return err
	}
	defer b.Close()
	if existing, err := b.durableStreams(ctx); err != nil {
		return err
	} else if len(existing) > 0 {
		return errors.New("jobwatch already has data there: restore into a new data directory, or an empty NATS account")
	}
	restored, err := b.restore(ctx, gob.NewDecoder(r))
	if err != nil {
		for _, stream := range restored {
			_ = b.js.DeleteStream(context.WithoutCancel(ctx), stream) // The one that failed may not exist.
		}
	}
	return err
}

// restore returns the streams that it began.
func (b *Bus) restore(ctx context.Context, backup *gob.Decoder) (begun []string, err error) {
	var upload string
	defer func() {
		// An upload that is left open may still become a stream, after the caller has deleted the rest.
		if err != nil && upload != "" {
			_, _ = b.apiRequest(ctx, upload, nil) // It fails if the upload is not whole.
		}
	}()
	for {
		var r record
		if err := backup.Decode(&r); err != nil {
			return begun, fmt.Errorf("the backup is cut short or damaged: %w", err)
		}
		if r.Sum != r.sum() || r.Chunk != nil && upload == "" {
			return begun, errors.New("the backup is damaged: a checksum is wrong")
		}
		// The record that follows a stream's last chunk has no chunk. Sending that empty chunk completes the upload.
		if upload != "" {
			if _, err := b.apiRequest(ctx, upload, r.Chunk); err != nil {
				return begun, fmt.Errorf("stream %s: %w", begun[len(begun)-1], err)
			}
		}
		if r.Last {
			return begun, nil
		}
		if r.Stream != nil {
			var stream streamInfo
			if err := json.Unmarshal(r.Stream, &stream); err != nil {
				return begun, fmt.Errorf("the backup is damaged: %w", err)
			}
			if upload, err = b.beginRestore(ctx, stream); err != nil {
				return begun, fmt.Errorf("stream %s: %w", stream.Config.Name, err)
			}
			begun = append(begun, stream.Config.Name)
		}
	}
}

// beginRestore returns the subject that takes the stream's chunks.
func (b *Bus) beginRestore(ctx context.Context, stream streamInfo) (string, error) {
	stream.Config.Replicas, stream.Config.Placement = b.replicas, nil
	if b.external() {
		stream.Config.PersistMode = jetstream.DefaultPersistMode
	} else if stream.Config.Metadata[relaxedKey] != "" {
		stream.Config.PersistMode = jetstream.AsyncPersistMode
	}
	request, err := json.Marshal(stream)
	if err != nil {
		return "", err
	}
	reply, err := b.apiRequest(ctx, "$JS.API.STREAM.RESTORE."+stream.Config.Name, request)
	if err != nil {
		return "", err
	}
	var answer struct {
		Subject string `json:"deliver_subject"`
	}
	err = json.Unmarshal(reply, &answer)
	return answer.Subject, err
}

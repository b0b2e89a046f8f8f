package bus

import (
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/nats-io/nats.go/jetstream"
)

// Restore loads a backup into a data directory or a NATS cluster that holds nothing of jobwatch's yet.
// If it fails, it leaves nothing behind.
func Restore(ctx context.Context, o Options, r io.Reader) error {
	magic := make([]byte, len(backupMagic))
	if _, err := io.ReadFull(r, magic); err != nil || string(magic) != backupMagic {
		return errors.New("not a backup that this version of jobwatch made")
	}
	b, err := connect(ctx, o)
	if err != nil {
		return err
	}
	defer b.Close()
	if existing, err := b.lastingStreams(ctx); err != nil {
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
	for {
		var r record
		if err := backup.Decode(&r); err != nil {
			return begun, fmt.Errorf("the backup is cut short or damaged: %w", err)
		}
		if r.Sum != r.sum() || r.Chunk != nil && upload == "" {
			return begun, errors.New("the backup is damaged: a checksum is wrong")
		}
		// An empty chunk, as the record after a stream's last has, completes the upload.
		if upload != "" {
			if _, err := b.ask(ctx, upload, r.Chunk); err != nil {
				return begun, fmt.Errorf("stream %s: %w", begun[len(begun)-1], err)
			}
		}
		if r.Last {
			return begun, nil
		}
		if r.Stream != nil {
			var stream description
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
func (b *Bus) beginRestore(ctx context.Context, stream description) (string, error) {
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
	reply, err := b.ask(ctx, "$JS.API.STREAM.RESTORE."+stream.Config.Name, request)
	if err != nil {
		return "", err
	}
	var answer struct {
		Subject string `json:"deliver_subject"`
	}
	err = json.Unmarshal(reply, &answer)
	return answer.Subject, err
}

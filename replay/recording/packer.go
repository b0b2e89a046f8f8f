package recording

import (
	"encoding/json"
	"reflect"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/jobwatch-hpc/jobwatch/engine"
)

// Packer holds what is costly to make for each recording: a compressor, and the settings in their stored form.
// Builders that share one may run at once. Its zero value is ready.
type Packer struct {
	mu       sync.Mutex
	encoder  *zstd.Encoder
	settings engine.Settings
	stored   json.RawMessage
}

func (p *Packer) pack(content []byte) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.encoder == nil {
		p.encoder, _ = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20), zstd.WithEncoderCRC(false)) // These options are valid.
	}
	return p.encoder.EncodeAll(content, nil)
}

func (p *Packer) header(h Header) (_ []byte, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stored == nil || !reflect.DeepEqual(&p.settings, &h.Settings) {
		p.settings = h.Settings
		if p.stored, err = storedSettings(h.Settings); err != nil {
			return nil, err
		}
	}
	return h.withSettings(p.stored)
}

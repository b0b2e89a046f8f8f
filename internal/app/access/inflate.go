package access

import (
	"compress/gzip"
	"fmt"
	"io"

	"connectrpc.com/connect"
)

// boundedGzip replaces Connect's own gzip, which inflates all of a message that is too large, only to tell its size.
func boundedGzip() connect.HandlerOption {
	return connect.WithCompression("gzip",
		func() connect.Decompressor { return &inflater{} },
		func() connect.Compressor { return gzip.NewWriter(io.Discard) })
}

var errInflated = fmt.Errorf("the request is over the limit of %d MiB once decompressed", MaxRequestBytes>>20)

// inflater stops one byte past the limit, which is how Connect learns that the message is too large.
type inflater struct {
	gzip.Reader
	left int
}

func (f *inflater) Reset(r io.Reader) error {
	f.left = MaxRequestBytes + 1
	return f.Reader.Reset(r)
}

func (f *inflater) Read(p []byte) (int, error) {
	if f.left == 0 {
		return 0, errInflated
	}
	n, err := f.Reader.Read(p[:min(len(p), f.left)])
	f.left -= n
	return n, err
}

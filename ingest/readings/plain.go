package readings

import (
	"bytes"
	"io"
	"regexp"

	"golang.org/x/text/transform"

	"github.com/jobwatch-hpc/jobwatch/ingest"
)

// Plain wraps a format so that it also reads text with colour codes, no-break spaces or bare carriage returns,
// as copied from a terminal, a web page or an old Mac.
func Plain(format ingest.Format) ingest.Format {
	return ingest.Format{
		Name: format.Name,
		Recognise: func(head []byte) bool {
			plain, _, _ := transform.Bytes(plainText{}, head)
			return format.Recognise(plain)
		},
		Read: func(r io.Reader, file ingest.File, sink ingest.Sink) error {
			return format.Read(transform.NewReader(r, plainText{}), file, sink)
		},
	}
}

// longestCode is more than the length of a colour code.
const longestCode = 32

var colourCode = regexp.MustCompile(`^\x1b\[[0-9;]{0,24}[mK]`)

type plainText struct{ transform.NopResetter }

func (plainText) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	for read < len(src) {
		if written == len(dst) {
			return written, read, transform.ErrShortDst
		}
		c, rest, width := src[read], src[read:], 1
		if c == '\r' || c == '\x1b' || c == "\u00a0"[0] {
			if len(rest) < longestCode && !atEOF {
				return written, read, transform.ErrShortSrc
			}
			switch {
			case c == '\r' && !bytes.HasPrefix(rest, []byte("\r\n")):
				c = '\n'
			case bytes.HasPrefix(rest, []byte("\u00a0")):
				c, width = ' ', len("\u00a0")
			case c == '\x1b' && colourCode.Match(rest):
				read += len(colourCode.Find(rest))
				continue
			}
		}
		dst[written] = c
		written, read = written+1, read+width
	}
	return written, read, nil
}

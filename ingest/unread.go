package ingest

import "io"

// Unread is a format that is known and not read. Its error names it, and gives advice.
func Unread(name, advice string, recognise func(head []byte) bool) Format {
	return Format{Name: name, Recognise: recognise, Read: func(_ io.Reader, file File, _ Sink) error {
		return file.Errorf(0, "this is %s, a format that jobwatch does not read: %s", name, advice)
	}}
}

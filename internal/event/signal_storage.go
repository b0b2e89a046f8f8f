package event

// The storage signals.
// New ones go at the end.
const (
	FSMetadataOps Signal = iota + 128
	FSMetadataSeconds
	FSProbe
	FSReadBytes
	FSWriteBytes
	FSReadOps
	FSReadSeconds
	FSWriteOps
	FSWriteSeconds
	FSRetransmits
	FSSize
	FSFree
	FSInodes
	FSFreeInodes
	FSReadOnly
	FSLocal
	FSServerLost
	FSCallsFailed
)

var storageSignals = []definition{
	{FSMetadataOps, "fs_metadata_ops_total", 0, countMax, "Metadata operations"},
	{FSMetadataSeconds, "fs_metadata_seconds_total", 0, countMax, "Time spent in metadata operations"},
	{FSProbe, "fs_probe_seconds", 0, 1e8, "How long the last probe took, or the age of one that is unanswered"},
	{FSReadBytes, "fs_read_bytes_total", 0, countMax, "Bytes read"},
	{FSWriteBytes, "fs_write_bytes_total", 0, countMax, "Bytes written"},
	{FSReadOps, "fs_read_ops_total", 0, countMax, "Reads"},
	{FSReadSeconds, "fs_read_seconds_total", 0, countMax, "Time spent in reads"},
	{FSWriteOps, "fs_write_ops_total", 0, countMax, "Writes"},
	{FSWriteSeconds, "fs_write_seconds_total", 0, countMax, "Time spent in writes"},
	{FSRetransmits, "fs_retransmits_total", 0, countMax, "Requests sent again"},
	{FSSize, "fs_size_bytes", 0, 1e20, "Capacity"},
	{FSFree, "fs_free_bytes", 0, 1e20, "Space left for users"},
	{FSInodes, "fs_inodes", 0, countMax, "Inodes in all"},
	{FSFreeInodes, "fs_free_inodes", 0, countMax, "Inodes left"},
	{FSReadOnly, "fs_read_only", 0, 1, "1 for a read-only or image mount"},
	{FSLocal, "fs_local", 0, 1, "1 for a node's own disk, which no other node shares"},
	{FSServerLost, "fs_server_lost", 0, 1, "1 when the kernel logs that a server does not answer, and 0 when it is back"},
	{FSCallsFailed, "fs_calls_failed", 1, 1, "The kernel logged an eviction or a soft mount's timeout, which fails the calls under way"},
}

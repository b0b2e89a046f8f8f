package event

// The queue signals. Device is the partition, and there is no Node.
// New ones go at the end.
const (
	QueuePending Signal = iota + 256
	QueueRunning
	QueueMedianWait
	QueueLongestWait
)

var queueSignals = []definition{
	{QueuePending, "queue_pending_jobs", 0, 1e9, "Jobs waiting"},
	{QueueRunning, "queue_running_jobs", 0, 1e9, "Jobs running"},
	{QueueMedianWait, "queue_median_wait_seconds", 0, 1e9, "Median wait of the jobs that are waiting"},
	{QueueLongestWait, "queue_longest_wait_seconds", 0, 1e9, "Longest wait of the jobs that are waiting"},
}

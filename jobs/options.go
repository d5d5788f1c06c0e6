package jobs

import (
	"context"
	"maps"
	"slices"
	"time"
)

// An Option sets one property of a new job. Given to [Define] it is the kind's
// default, which an option given with the job overrides. The database checks
// the values, and its error names the one it refuses.
type Option func(*settings)

type settings struct {
	queue           string
	runAt           time.Time
	delay           time.Duration
	priority        int
	maxAttempts     *int
	uniqueKey       *string
	uniqueWhile     string
	onDuplicate     string
	maxDelay        *time.Duration
	startBy         time.Time
	tags            []string
	concurrencyKey  *string
	dependsOn       []int64
	runRegardless   bool
	parentID        int64
	distributionKey *string
	metadata        []func(context.Context) map[string]any
}

// with returns a copy of s that has opts applied.
func (s *settings) with(opts []Option) *settings {
	if len(opts) == 0 {
		return s
	}
	c := *s
	c.dependsOn, c.tags, c.metadata = slices.Clip(c.dependsOn), slices.Clip(c.tags), slices.Clip(c.metadata)
	for _, opt := range opts {
		opt(&c)
	}
	return &c
}

func (s *settings) metadataFor(ctx context.Context) map[string]any {
	if len(s.metadata) == 0 {
		return nil
	}
	all := map[string]any{}
	for _, source := range s.metadata {
		maps.Copy(all, source(ctx))
	}
	return all
}

// After delays the job by d, on the database's clock. The default is no delay,
// which is also what a negative d means.
func After(d time.Duration) Option {
	return func(s *settings) { s.delay, s.runAt = max(d, 0), time.Time{} }
}

// At starts the job no earlier than t. It replaces an earlier [After].
func At(t time.Time) Option {
	return func(s *settings) { s.delay, s.runAt = 0, t }
}

// StartBy cancels the job if its first attempt has not begun by t, on the database's
// clock. It does not limit a run or the retries. The zero time means no deadline.
func StartBy(t time.Time) Option {
	return func(s *settings) { s.startBy = t }
}

// Queue names the job's queue. The default is "default".
func Queue(name string) Option {
	return func(s *settings) { s.queue = name }
}

// Priority orders the jobs of a queue: smaller first, from -100 to 100. The default is 0.
func Priority(p int) Option {
	return func(s *settings) { s.priority = p }
}

// MaxAttempts is how many attempts may fail before the job does. The default is 20.
func MaxAttempts(n int) Option {
	return func(s *settings) { s.maxAttempts = &n }
}

// Unique allows one job for this kind and key. Enqueueing a duplicate adds
// nothing and returns the id of the job that holds the key.
func Unique(key string) Option {
	return func(s *settings) { s.uniqueKey = &key }
}

// UniqueWhile says how long a job holds its [Unique] key: "pending" (until its
// first claim), "unfinished" (the default) or "retained" (until it is pruned).
func UniqueWhile(mode string) Option {
	return func(s *settings) { s.uniqueWhile = mode }
}

// OnDuplicate says what this enqueue does to a job that holds its [Unique] key: "keep"
// (the default) leaves it alone, and "replace" gives it the new args, metadata and due
// time, unless it has started. With [After] and UniqueWhile("pending"), that is a debounce.
func OnDuplicate(mode string) Option {
	return func(s *settings) { s.onDuplicate = mode }
}

// MaxDelay makes the job due no later than d after it was first enqueued, however
// often [OnDuplicate] postpones it. It is not stored: give it with each enqueue.
func MaxDelay(d time.Duration) Option {
	return func(s *settings) { s.maxDelay = &d }
}

// Tags adds labels such as "order:4711", by which operators find, cancel and erase
// jobs. A job has up to 16, those of its kind included.
func Tags(tags ...string) Option {
	return func(s *settings) { s.tags = append(s.tags, tags...) }
}

// Metadata adds keys to the job's metadata, which handlers and middleware can
// read. Keys that start with "fenceq" are reserved.
func Metadata(keys map[string]any) Option {
	return MetadataFrom(func(context.Context) map[string]any { return keys })
}

// MetadataFrom is [Metadata] computed from the context of each enqueue. As a
// kind's default it carries a trace or a tenant from producer to handler.
func MetadataFrom(keys func(context.Context) map[string]any) Option {
	return func(s *settings) { s.metadata = append(s.metadata, keys) }
}

// ConcurrencyKey groups jobs for their queue's per-key limits, order and fairness,
// which fenceq.set_queue_limits sets.
func ConcurrencyKey(key string) Option {
	return func(s *settings) { s.concurrencyKey = &key }
}

// DependsOn keeps the job waiting until all the given jobs are done. If one of
// them fails or is cancelled the job is cancelled, unless it has [RunRegardless].
func DependsOn(ids ...int64) Option {
	return func(s *settings) { s.dependsOn = append(s.dependsOn, ids...) }
}

// RunRegardless runs the job once its dependencies have ended, however they ended.
func RunRegardless() Option {
	return func(s *settings) { s.runRegardless = true }
}

// ChildOf makes the job a child of an unfinished one, which can wait for its children
// with workflow.AwaitChildren. A cancel of the parent cancels them too. An id of 0, which
// is the [Job.ParentID] of a job without a parent, means none.
func ChildOf(parentID int64) Option {
	return func(s *settings) { s.parentID = parentID }
}

// DistributionKey puts the job on the node of a Citus cluster that has the rows of that
// key, written as text. Without it a job stays on the node that is given the enqueue.
// Outside a cluster the key makes no difference.
func DistributionKey(key string) Option {
	return func(s *settings) { s.distributionKey = &key }
}

package contract

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/db"
)

func TestPackageDBReportsAndListsWorkers(t *testing.T) {
	c := start(t)
	ctx, q := t.Context(), db.New(c.conn)
	require.NoError(t, q.ReportWorker(ctx, db.ReportWorkerParams{Worker: "a", Stopped: true}))
	require.NoError(t, q.ReportWorker(ctx, db.ReportWorkerParams{
		Worker: "b", Queues: []string{"q"}, Kinds: []string{"k"}, Version: new("v1"),
		Running: new(int32(1)), Concurrency: new(int32(2)), Instance: new("i"),
	}))

	workers, err := q.ListWorkers(ctx)
	require.NoError(t, err)
	for i := range workers {
		workers[i].StartedAt, workers[i].SeenAt, workers[i].Role = time.Time{}, time.Time{}, ""
	}
	assert.Equal(t, []db.Worker{
		{
			Worker: "b", Queues: []string{"q"}, Kinds: []string{"k"}, Version: new("v1"),
			Running: new(int32(1)), Concurrency: new(int32(2)), Instance: "i", State: "live",
		},
		{Worker: "a", Queues: []string{"default"}, State: "stopped"},
	}, workers)
}

func TestPackageDBFencesAndRecordsAnOperator(t *testing.T) {
	c := start(t)
	ctx, q := t.Context(), db.New(c.conn)
	id := c.failed("order 7 is gone")
	job, err := q.GetJob(ctx, db.GetJobParams{JobID: id})
	require.NoError(t, err)

	c.do("BEGIN")
	require.NoError(t, q.SetActor(ctx, db.SetActorParams{Actor: "ada"}))
	dismissed, err := q.DismissJob(ctx, db.DismissJobParams{JobID: id, Revision: &job.Revision})
	require.NoError(t, err)
	assert.True(t, dismissed)
	c.do("COMMIT")

	stale := &job.Revision
	refused := func(_ bool, err error) { t.Helper(); assert.True(t, db.HasMovedOn(err), "%v", err) }
	refused(q.CancelJob(ctx, db.CancelJobParams{JobID: id, Revision: stale}))
	refused(q.RetryJob(ctx, db.RetryJobParams{JobID: id, Revision: stale}))
	refused(q.UpdateJob(ctx, db.UpdateJobParams{JobID: id, Revision: stale}))
	refused(q.DeleteJob(ctx, db.DeleteJobParams{JobID: id, Revision: stale}))
	refused(q.DismissJob(ctx, db.DismissJobParams{JobID: id, Revision: stale}))
	refused(q.ExpireLease(ctx, db.ExpireLeaseParams{JobID: id, Revision: stale}))
	refused(q.ResolveDelivery(ctx, db.ResolveDeliveryParams{JobID: id, Revision: stale}))

	require.NoError(t, q.PauseQueue(ctx, db.PauseQueueParams{Queue: "other"}))
	told := func(actions []db.OperatorAction, err error) (lines []string) {
		require.NoError(t, err)
		for _, a := range actions {
			if a.Actor != nil {
				a.Action += " by " + *a.Actor
			}
			lines = append(lines, a.Action)
		}
		return lines
	}
	assert.Equal(t, []string{"pause_queue", "dismiss_job by ada"}, told(q.ListActions(ctx, db.ListActionsParams{MaxActions: 9})))
	assert.Equal(t, []string{"pause_queue"}, told(q.ListActions(ctx, db.ListActionsParams{MaxActions: 1})))
	assert.Equal(t, []string{"dismiss_job by ada"}, told(q.ListActions(ctx, db.ListActionsParams{Queue: new("default"), MaxActions: 9})))
	assert.Equal(t, []string{"dismiss_job by ada"}, told(q.ListJobActions(ctx, db.ListJobActionsParams{JobID: id, MaxActions: 9})))
}

func TestPackageDBInspectsAndRunsASchedule(t *testing.T) {
	c := start(t)
	ctx, q := t.Context(), db.New(c.conn)
	dead := c.failed("order 7 is gone")
	groups, err := q.GroupDeadLetters(ctx, db.GroupDeadLettersParams{})
	require.NoError(t, err)
	require.Len(t, groups, 1)
	page, err := q.FindJobs(ctx, db.FindJobsParams{ErrorPattern: groups[0].ErrorPattern})
	require.NoError(t, err)
	assert.Equal(t, []int64{dead}, page.JobIDs)

	cl := c.running()
	c.do("SELECT enqueue_job('k', depends_on => ARRAY[$1::bigint])", cl.ID)
	dependents, err := q.GetDependents(ctx, db.GetDependentsParams{JobID: cl.ID})
	require.NoError(t, err)
	assert.Equal(t, db.Dependents{Waiting: 1, CancelledIDs: []int64{}}, dependents)

	_, err = q.GetDelivery(ctx, db.GetDeliveryParams{JobID: cl.ID})
	require.ErrorIs(t, err, pgx.ErrNoRows)
	key := get[string](c, "SELECT idempotency_key FROM begin_delivery($1, $2)", cl.ID, cl.Epoch)
	delivery, err := q.GetDelivery(ctx, db.GetDeliveryParams{JobID: cl.ID})
	require.NoError(t, err)
	assert.Equal(t, key, delivery.IdempotencyKey)

	allowed, err := q.HasAccess(ctx, db.HasAccessParams{Access: "operator", Queue: "default"})
	require.NoError(t, err)
	assert.True(t, allowed)

	_, err = q.RunSchedule(ctx, db.RunScheduleParams{Name: "s"})
	require.ErrorIs(t, err, pgx.ErrNoRows)
	c.do("SELECT set_schedule('s', 'tick', every => '1 h')")
	added, err := q.RunSchedule(ctx, db.RunScheduleParams{Name: "s"})
	require.NoError(t, err)
	assert.Equal(t, "tick pending", c.job(added.JobID, "kind, state"))

	activity, err := q.QueueActivity(ctx, db.QueueActivityParams{Buckets: new(int32(1)), Bucket: new(time.Hour), Until: new(c.clock())})
	require.NoError(t, err)
	require.Len(t, activity, 1)
	assert.EqualValues(t, 1, activity[0].Failed)
}

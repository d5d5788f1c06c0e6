package jobs

import (
	"context"
	"database/sql"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/stdsql"
	"github.com/fenceq/fenceq/internal/worker"
)

// SQL lets [Kind.Enqueue], [EnqueueMany] and [Wait] use a *sql.Tx, *sql.DB or
// *sql.Conn, whose driver is pgx's stdlib or lib/pq.
func SQL(conn interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
},
) db.DBTX {
	return stdsql.New(conn)
}

// FinishSQL is [Job.Finish] for database/sql. conn must lead to the database
// that holds the queue, and in a Citus cluster to the job's own node.
func (j *Job[T]) FinishSQL(ctx context.Context, conn *sql.DB, fn func(*sql.Tx) error) error {
	a, err := worker.AttemptOf(j)
	if err != nil {
		return err
	}
	return a.Finish(ctx, worker.SQLTx(conn, fn))
}

// CheckpointSQL is [Job.Checkpoint] for database/sql.
func (j *Job[T]) CheckpointSQL(ctx context.Context, conn *sql.DB, state any, fn func(*sql.Tx) error) error {
	a, err := worker.AttemptOf(j)
	if err != nil {
		return err
	}
	encoded, err := j.encode("checkpoint", state)
	if err != nil {
		return err
	}
	return a.Checkpoint(ctx, encoded, worker.SQLTx(conn, fn))
}
